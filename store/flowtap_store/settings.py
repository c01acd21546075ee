"""Settings. The environment overrides the config file, which overrides the defaults."""

import os
import re
import socket
import tomllib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from flowtap_store.config_keys import KnownKeys, unknown_entries
from flowtap_store.errors import UsageError
from flowtap_store.folders import CONFIG_NAME, STORE_NAME, choose_config_folder, choose_data_folder
from flowtap_store.units import MB, parse_duration, parse_size

# A process that never loads `CharlesSettings`, such as the tap, must check the whole file too. A test compares the two.
_CHARLES_KEYS = (
    "user",
    "pass",
    "proxy_host",
    "proxy_port",
    "config_path",
    "ca_file",
    "request_timeout",
    "max_stoptime",
    "manage_lifecycle",
)


def data_folder() -> Path:
    """Return the folder of the default store, the exports and the backups."""
    return choose_data_folder().used


def config_file() -> Path:
    """Return the path of the config file, which need not exist."""
    return choose_config_folder().used / CONFIG_NAME


def known_keys() -> KnownKeys:
    """Return the tables that the config file may have, and their keys."""
    return {"flowtap": tuple(Settings.model_fields), "charles": _CHARLES_KEYS}


def _read_config_file() -> dict[str, Any]:
    path = config_file()
    try:
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Mend it, or run `flowtap config reset`.") from error
    unknown = unknown_entries(config, known_keys())
    if unknown:  # Ignoring a mistyped `secrets = "locked"` would leave the secrets open.
        raise UsageError(unknown[0].describe(path))
    return config


class LayeredSettings(BaseModel):
    """A group of settings. Their names count in any letter case, and an empty variable counts as unset."""

    model_config = ConfigDict(extra="ignore", frozen=True, validate_default=True)

    table: ClassVar[str]
    """Their table in the config file. It also begins their variables: `[flowtap]` goes with `FLOWTAP_`."""

    @classmethod
    def from_environment(cls) -> dict[str, str]:
        """Return the variables of this group, by their keys in the config file."""
        prefix = f"{cls.table}_"
        variables = {name.lower(): text for name, text in os.environ.items() if text}
        return {name.removeprefix(prefix): text for name, text in variables.items() if name.startswith(prefix)}

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        """Read the settings from the environment and the config file.

        Raises:
            UsageError: One of them is invalid, or the config file has an entry that is no setting.
        """
        saved = {key.lower(): value for key, value in _read_config_file().get(cls.table, {}).items()}
        try:
            return cls.model_validate(saved | cls.from_environment() | overrides)
        except ValidationError as error:
            problem = error.errors()[0]
            name = f"{cls.table}_{problem['loc'][0]}".upper()
            message = f"{name} is invalid: {problem['msg']}. Set it in the environment or in {config_file()}."
            raise UsageError(message) from None  # The cause would print the value, which may be a password.


def _read_size(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return parse_size(value)
    except UsageError:
        raise ValueError("write a size such as 512, 20KB or 16MB") from None


def _none_if_off(value: object) -> object:
    if value is False or str(value).lower() == "off":
        return None
    return value


def _check_age(text: str) -> str:
    with suppress(UsageError):
        if parse_duration(text) >= 1:
            return text
    raise ValueError("write an age of a second or more, such as 30m, 12h or 7d, or `off`")


def _check_store_size(size: int) -> int:
    if size < MB:  # A forgotten unit would otherwise delete every flow.
        raise ValueError("write a size of 1MB or more, such as 500MB or 2GB, or `off`")
    return size


def split_paths(value: Any) -> Any:
    """Read several paths from one text, as PATH holds them. A list stays as it is."""
    if isinstance(value, str):
        return [path for path in value.split(os.pathsep) if path]
    return value


def _read_names(value: object) -> object:
    if not isinstance(value, str):
        return value
    return [name.strip() for name in value.split(",") if name.strip()]


def _check_field_names(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if not any(map(str.isalnum, name)):
            raise ValueError("each name needs a letter or a digit. Write them with commas, such as ssn,tax_number")
    return names


def _check_hosts(hosts: tuple[str, ...]) -> tuple[str, ...]:
    for host in hosts:
        if not re.fullmatch(r"([\w.*-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?", host):
            raise ValueError("write hosts with commas between them, such as example.com,*.cdn.test,[::1]:9000")
    return hosts


Names = Annotated[tuple[str, ...], BeforeValidator(_read_names)]
"""A list in the file, or one text with commas."""
FieldNames = Annotated[Names, AfterValidator(_check_field_names)]
Size = Annotated[int, BeforeValidator(_read_size), Field(gt=0)]
StoreSize = Annotated[Size, AfterValidator(_check_store_size)]
Age = Annotated[str, AfterValidator(_check_age)]
Secrets = Annotated[Literal["mask", "reveal", "raw", "locked"], BeforeValidator(lambda value: str(value).lower())]


class Settings(LayeredSettings):
    """The settings that begin with `FLOWTAP_`."""

    table = "flowtap"

    db: str = Field(default_factory=lambda: str(data_folder() / STORE_NAME), repr=False)
    exports: Path = Field(default_factory=lambda: data_folder() / "exports")
    machine: str = Field(default_factory=socket.gethostname)
    secrets: Secrets = "mask"
    mask_names: FieldNames = ()
    spare_names: FieldNames = ()
    mask_personal: bool = False
    ignore_hosts: Annotated[Names, AfterValidator(_check_hosts)] = ()
    browser: str = ""
    max_body: Size = 16 * MB
    max_decompressed: Size = 64 * MB
    max_queue: Size = 256 * MB
    keep: Annotated[Age | None, BeforeValidator(_none_if_off)] = None
    max_store: Annotated[StoreSize | None, BeforeValidator(_none_if_off)] = None
    max_nesting: int = Field(default=200, gt=0, le=300)  # Any deeper would near Python's recursion limit.
    search_seconds: float = Field(default=20, gt=0)
    index: bool = True
    pause_seconds: float = Field(default=120, gt=0)
    decoders: Annotated[tuple[str, ...], BeforeValidator(split_paths)] = ()
    decoder_seconds: float = Field(default=5, gt=0, le=3600)


@cache
def settings() -> Settings:
    """Return this process's settings. They are read once."""
    return Settings.load()
