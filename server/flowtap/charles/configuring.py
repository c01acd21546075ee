"""Reading and editing the config file, which holds flowtap's own settings and those for Charles."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import tomlkit
from pydantic import TypeAdapter, ValidationError

from flowtap.charles.settings import CharlesSettings
from flowtap_store.config_editing import read_document, write_document
from flowtap_store.errors import UsageError, unknown
from flowtap_store.settings import LayeredSettings, Settings, config_file

_HIDDEN = "********"
_URL_PASSWORD = re.compile(r"(://[^:/]*:).*(?=@)|([?&]\w*password=)[^&]*", re.IGNORECASE)


@dataclass(frozen=True)
class Shown:
    name: str
    value: Any
    """Never a password."""
    source: Literal["environment", "file", "default"]
    problem: str | None


@dataclass(frozen=True)
class Setting:
    group: type[LayeredSettings]
    field: str

    @property
    def key(self) -> str:
        return self.group.model_fields[self.field].alias or self.field

    @property
    def name(self) -> str:
        return f"{self.group.table()}_{self.key}".upper()

    def parse(self, value: object) -> Any:
        """
        Raises:
            UsageError: It is not valid for this setting.
        """
        field = self.group.model_fields[self.field]
        try:
            return TypeAdapter(field.rebuild_annotation()).validate_python(str(value))
        except ValidationError as error:
            raise UsageError(f"{self.name} is invalid: {error.errors()[0]['msg']}.") from None

    def show(self, document: tomlkit.TOMLDocument) -> Shown:
        """Each setting is read alone, so that a wrong one can be found and mended."""
        source: Literal["environment", "file", "default"] = "default"
        value = self.group.model_fields[self.field].get_default(call_default_factory=True)
        if keys := self.keys_in(document):
            source, value = "file", document.unwrap()[self.group.table()][keys[-1]]
        if given := {name.upper(): text for name, text in os.environ.items()}.get(self.name):
            source, value = "environment", given
        problem = None
        try:
            value = value if source == "default" else self.parse(value)
        except UsageError as error:
            problem = str(error)
        return Shown(self.name, self._without_password(value), source, problem)

    def keys_in(self, document: tomlkit.TOMLDocument) -> list[str]:
        return [key for key in document.get(self.group.table(), {}) if key.lower() == self.key]

    def _without_password(self, value: Any) -> Any:
        if self.field == "password":
            return _HIDDEN
        return _URL_PASSWORD.sub(rf"\1\2{_HIDDEN}", value) if isinstance(value, str) else value


SETTINGS = [Setting(group, field) for group in (CharlesSettings, Settings) for field in group.model_fields]


def find_setting(name: str) -> Setting:
    """`CHARLES_PROXY_PORT`, `charles.proxy-port`, `proxy_port` and `port` all name one setting."""
    wanted = re.sub(r"[-. ]", "_", name.strip().lower())
    for setting in SETTINGS:
        keys = {setting.key, setting.field, setting.key.removeprefix("proxy_").removeprefix("request_")}
        if wanted.removeprefix(f"{setting.group.table()}_") in keys:
            return setting
    # `pass=secret` given as one word must not be repeated.
    raise UsageError(unknown("setting", name.partition("=")[0], [setting.key for setting in SETTINGS]))


def show_settings() -> list[Shown]:
    document = _read()
    return [setting.show(document) for setting in SETTINGS]


def save_setting(setting: Setting, text: str) -> Shown:
    """Return the setting as it is now, which the environment may still decide."""
    value, document = setting.parse(text), _read()
    if isinstance(value, os.PathLike) or (setting.field == "db" and "://" not in text):
        text = str(Path(text).expanduser().absolute())  # A server runs in another folder.
    is_plain = isinstance(value, bool) or (isinstance(value, int | float) and text.replace(".", "", 1).isdecimal())
    key = next(reversed(setting.keys_in(document)), setting.key)
    document.setdefault(setting.group.table(), tomlkit.table())[key] = value if is_plain else text
    write_document(document)
    return setting.show(document)


def forget_setting(setting: Setting) -> Shown:
    document = _read()
    if keys := setting.keys_in(document):
        for key in keys:
            del document[setting.group.table()][key]
        write_document(document)
    return setting.show(document)


def _read() -> tomlkit.TOMLDocument:
    document = read_document()
    for table in {setting.group.table() for setting in SETTINGS}:
        if not isinstance(document.get(table, {}), dict):
            mend = f"Mend it, or run `flowtap config reset {table}`."
            raise UsageError(f"In {config_file()}, {table} must be a table: [{table}]. {mend}")
    return document
