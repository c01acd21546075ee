"""A client's config file: read whole, edited as text, and replaced in one step."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from flowtap.clients.backups import back_up
from flowtap.clients.json_syntax import JsonSyntax
from flowtap.clients.syntax import Syntax
from flowtap.clients.toml_syntax import TomlSyntax
from flowtap_store.atomic_files import Access, atomic_file
from flowtap_store.errors import RefusedError


@dataclass(frozen=True, repr=False)
class ConfigFile:
    path: Path
    content: bytes | None
    """None if there is no such file yet."""

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls(path, path.read_bytes())
        except FileNotFoundError:
            return cls(path, None)
        except OSError as error:
            raise RefusedError(f"Cannot read {path}: {error.strerror}. Name a config file that you may read.") from None

    @property
    def is_toml(self) -> bool:
        return self.path.suffix.lower() == ".toml"

    @property
    def syntax(self) -> Syntax:
        if self.is_toml:
            return TomlSyntax()
        return JsonSyntax()

    @cached_property
    def text(self) -> str:
        """The text without a BOM, and with plain line feeds if every line ends in CRLF."""
        try:
            text = (self.content or b"").decode("utf-8-sig")
        except UnicodeDecodeError:
            raise RefusedError(f"{self.path} is not UTF-8, so it was left alone. Save it as UTF-8.") from None
        if not text.strip() and not self.is_toml:
            return "{}\n"
        return text.replace(self._newline, "\n")

    @cached_property
    def values(self) -> dict[str, Any]:
        """The parsed file.

        Raises:
            RefusedError: The file does not parse.
        """
        try:
            values = self.syntax.read(self.text)
        except (ValueError, RecursionError) as error:
            problem = str(error)
        else:
            if isinstance(values, dict):
                return values
            problem = "it is not an object"
        raise RefusedError(f"{self.path} does not parse ({problem}), so it was left alone. Mend it, and try again.")

    @cached_property
    def _newline(self) -> str:
        content = self.content or b""
        if b"\r\n" in content and content.count(b"\r\n") == content.count(b"\n"):
            return "\r\n"
        return "\n"

    def with_text(self, text: str) -> Self:
        """Return a copy with this text. It never has a BOM: Claude Desktop ignores the servers of a file with one."""
        return type(self)(self.path, text.replace("\n", self._newline).encode("utf-8"))

    def replace_with(self, edited: "ConfigFile") -> Path | None:
        """Back the file up and replace it. Return the backup, unless the file is new.

        Raises:
            RefusedError: It cannot be written, or has changed since it was read.
        """
        if self.content is not None and not os.access(self.path, os.W_OK):
            raise RefusedError(f"{self.path} is read-only, so it was left alone. Make it writable, and try again.")
        backup = None
        try:
            if self.content is not None:
                backup = back_up(self.path, self.content)
            self._write_if_unchanged(edited.content or b"")
        except OSError as error:
            raise RefusedError(f"{self.path} was left alone: {error}. Check the permissions and free space.") from None
        return backup

    def _write_if_unchanged(self, content: bytes) -> None:
        with atomic_file(self.path, access=Access.KEPT_OR_PRIVATE) as draft:
            draft.write(content)
            if self.load(self.path) != self:
                raise RefusedError(f"{self.path} changed meanwhile, so it was left alone. Quit its client, and retry.")
