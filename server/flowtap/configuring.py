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

type _Origin = Literal["environment", "file", "default"]


@dataclass(frozen=True)
class SettingValue:
    name: str
    value: Any
    """Never a password."""
    source: _Origin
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
        return f"{self.group.table}_{self.key}".upper()

    def parse(self, value: object) -> Any:
        """Convert a value to the setting's type.

        Raises:
            UsageError: It is not valid for this setting.
        """
        field = self.group.model_fields[self.field]
        if not isinstance(value, list):
            value = str(value)
        try:
            return TypeAdapter(field.rebuild_annotation()).validate_python(value)
        except ValidationError as error:
            raise UsageError(f"{self.name} is invalid: {error.errors()[0]['msg']}.") from None

    def show(self, document: tomlkit.TOMLDocument) -> SettingValue:
        """Return the setting's value and its origin. It is read alone, so that another invalid one does not hide it."""
        value, source = self._find_value(document)
        problem = None
        if source != "default":
            try:
                value = self.parse(value)
            except UsageError as error:
                problem = str(error)
        return SettingValue(self.name, self._without_password(value), source, problem)

    def keys_in(self, document: tomlkit.TOMLDocument) -> list[str]:
        """Return the setting's keys in the file, in whichever letter case they are written."""
        return [key for key in document.get(self.group.table, {}) if key.lower() == self.key]

    def _find_value(self, document: tomlkit.TOMLDocument) -> tuple[Any, _Origin]:
        environment = self.group.from_environment()
        if self.key in environment:
            return environment[self.key], "environment"
        keys = self.keys_in(document)
        if keys:
            return document.unwrap()[self.group.table][keys[-1]], "file"
        return self.group.model_fields[self.field].get_default(call_default_factory=True), "default"

    def _without_password(self, value: Any) -> Any:
        if self.field == "password":
            return _HIDDEN
        if isinstance(value, str):
            return _URL_PASSWORD.sub(rf"\1\2{_HIDDEN}", value)
        return value


SETTINGS = [
    *(Setting(CharlesSettings, field) for field in CharlesSettings.model_fields),
    *(Setting(Settings, field) for field in Settings.model_fields),
]


def find_setting(name: str) -> Setting:
    """Find a setting by any of its names: `CHARLES_PROXY_PORT`, `charles.proxy-port`, `proxy_port` or `port`."""
    wanted = re.sub(r"[-. ]", "_", name.strip().lower())
    for setting in SETTINGS:
        keys = {setting.key, setting.field, setting.key.removeprefix("proxy_").removeprefix("request_")}
        if wanted.removeprefix(f"{setting.group.table}_") in keys:
            return setting
    # If `pass=secret` was given as one word, the error must not show the secret.
    raise UsageError(unknown("setting", name.partition("=")[0], [setting.key for setting in SETTINGS]))


def show_settings() -> list[SettingValue]:
    document = _read()
    return [setting.show(document) for setting in SETTINGS]


def save_setting(setting: Setting, text: str) -> SettingValue:
    """Write a setting to the file, and return the value in effect. The environment may override it."""
    value = setting.parse(text)
    document = _read()
    if isinstance(value, os.PathLike) or (setting.field == "db" and "://" not in text):
        text = str(Path(text).expanduser().absolute())  # A server runs in another folder.
    is_plain_number = isinstance(value, int | float) and text.replace(".", "", 1).isdecimal()
    if isinstance(value, tuple):
        value = list(value)
    elif not isinstance(value, bool) and not is_plain_number:
        value = text  # Such as `10MB`, which stays as the user wrote it.
    key = next(reversed(setting.keys_in(document)), setting.key)
    document.setdefault(setting.group.table, tomlkit.table())[key] = value
    write_document(document)
    return setting.show(document)


def forget_setting(setting: Setting) -> SettingValue:
    document = _read()
    keys = setting.keys_in(document)
    if keys:
        for key in keys:
            del document[setting.group.table][key]
        write_document(document)
    return setting.show(document)


def _read() -> tomlkit.TOMLDocument:
    document = read_document()
    for table in {setting.group.table for setting in SETTINGS}:
        if not isinstance(document.get(table, {}), dict):
            advice = f"Mend it, or run `flowtap config reset {table}`."
            raise UsageError(f"In {config_file()}, {table} must be a table: [{table}]. {advice}")
    return document
