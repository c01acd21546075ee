"""Writing a rules file. A label means nothing in another store, so what needs a secret is left out."""

import base64
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Item

from flowtap.analysis.read_context import ReadContext
from flowtap.analysis.rule_text import split_url_terms
from flowtap.analysis.rules import kind_of
from flowtap.charles.presets import TAP_PRESETS
from flowtap.charles.throttling import hosts_filter
from flowtap.formats.export_files import export_file
from flowtap.rules_file.reading import THROTTLE_FIGURES, TomlTable
from flowtap.rules_file.secret_check import SecretCheck
from flowtap_store.atomic_files import Access
from flowtap_store.db.rules import Rule
from flowtap_store.errors import RefusedError, UsageError
from flowtap_store.http.answers import read_served_file
from flowtap_store.model.actions import Drop, MockAction, Respond, Rewrite, Throttle
from flowtap_store.model.body import Body
from flowtap_store.model.edit import Untyped
from flowtap_store.model.headers import FRAMING, TOKEN, Headers
from flowtap_store.model.json_values import to_json
from flowtap_store.model.text import LABEL, storable, to_text, utf8
from flowtap_store.secrets.opaque import is_opaque

_HEADING = "# flowtap rules. Use them with `flowtap rules load FILE`, `tap --rules FILE` or `exec --rules FILE`.\n"
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1f\ud800-\udfff]")
_NOT_PRINTABLE_ASCII = re.compile("[^ -~]")


def write_rules(context: ReadContext, rules: Sequence[Rule], path: Path, *, overwrite: bool) -> tuple[int, list[str]]:
    """Write the file. Return how many rules it has, and what was left out or replaced."""
    if not rules:
        raise RefusedError("There are no rules to save. A rule ends with its tap, so save while that runs.")
    context = replace(context, masked=True)
    context.catch_up()
    sections = [_HEADING]
    remarks = []
    count = 0
    for rule in rules:
        writer = _RuleWriter(SecretCheck(context, rule), rule, path.resolve().parent)
        try:
            text = writer.text()
            count += 1
        except RefusedError as error:
            text = ""
            writer.remarks = [f"It is left out. {error}"]
        own = [context.mask().text(remark) for remark in writer.remarks]
        remarks += [f"Rule {rule.id}: {remark}" for remark in own]
        subject = "" if text else f"A {kind_of(rule.action)} stood here. "
        sections.append("".join(f"# {subject}{_NOT_PRINTABLE_ASCII.sub('?', remark)}\n" for remark in own) + text)
    with export_file(path, overwrite=overwrite, access=Access.KEPT_OR_DEFAULT) as out:
        out.write("\n".join(sections).encode())
    return count, remarks


class _RuleWriter:
    """Writes one rule. Its methods raise `RefusedError` if the whole rule must be left out."""

    def __init__(self, secrets: SecretCheck, rule: Rule, folder: Path) -> None:
        self.remarks: list[str] = []
        self._secrets = secrets
        self._rule = rule
        self._folder = folder

    def text(self) -> str:
        action = self._rule.action
        table: TomlTable = {"kind": kind_of(action)}
        if isinstance(action, Throttle):
            table |= self._throttle(action)
        else:
            table |= self._matching() | {"times": self._rule.times}
        if isinstance(action, MockAction):
            table |= {"delay": action.delay or None, "drop": isinstance(action, Drop) or None}
        if isinstance(action, Respond):
            table |= self._answer(action)
        if isinstance(action, Rewrite):
            table |= self._rewrite(action)
        lines = ["[[rule]]"]
        for key, value in table.items():
            if isinstance(value, dict):
                lines += [f"{key}.{tomlkit.key(name).as_string()} = {_toml(item)}" for name, item in value.items()]
            elif value not in (None, "", []):
                lines.append(f"{key} = {_toml(value)}")
        return "\n".join(lines) + "\n"

    def _matching(self) -> TomlTable:
        url, method, rest = split_url_terms(self._rule)
        if url:
            masked = LABEL.sub("*", self._secrets.masked_url(url))
            if masked != url:
                self.remarks.append("A secret in its url is replaced by *, which matches any value.")
            url = masked
        if self._secrets.is_in_filter(rest):
            raise RefusedError("Its filter holds a secret. Match by something else.")
        return {"url": url, "method": method, "filter": rest}

    def _throttle(self, action: Throttle) -> TomlTable:
        host = None
        for term in self._rule.filter.terms():
            host = term.values[0].text.removesuffix("/*").removesuffix(":*")
        with suppress(UsageError):
            if hosts_filter(host) == self._rule.filter_text:
                preset = TAP_PRESETS.get(action.name or "", Throttle())
                figures = [name for name in THROTTLE_FIGURES if getattr(action, name) != getattr(preset, name)]
                return {"host": host, "preset": preset.name} | {name: getattr(action, name) for name in figures}
        raise RefusedError("A file can throttle only one host, or all.")

    def _rewrite(self, action: Rewrite) -> TomlTable:
        if action.to and self._secrets.masked_url(action.to) != action.to:
            raise RefusedError("Its `to` holds a secret.")
        assignments = []
        for path, value in action.set.items():
            if self._secrets.is_in_edit(path, value):
                self.remarks.append(f"Setting {path} is left out, as the value holds a secret.")
            elif isinstance(value, Untyped):
                assignments.append(f"{path}={value}")
            else:
                assignments.append(f"{path}:={to_json(value)}")
        removals = [path for path in action.remove if not self._secrets.is_in_text(path)]
        if removals != action.remove:
            self.remarks.append("A removal is left out, as its path holds a secret.")
        if not (assignments or removals or action.to or action.pause):
            raise RefusedError(f"All that it changes holds a secret: {', '.join([*action.set, *action.remove])}.")
        if action.with_credentials:
            self.remarks.append("with_credentials is left out, as a file cannot agree to that.")
        return {"to": action.to, "pause": action.pause, "set": assignments, "remove": removals}

    def _answer(self, action: Respond) -> TomlTable:
        response = action.response
        file = None
        if action.file and Path(action.file).is_relative_to(self._folder):
            file = Path(action.file).relative_to(self._folder).as_posix()
        elif action.file:
            response = response.with_body(Body(read_served_file(Path(action.file))))
            self.remarks.append(f"{Path(action.file).name} is in another folder, so its content is copied in.")
        masked = self._secrets.masked_response(response)
        data = masked.body.data
        headers = masked.headers
        changed = [name for name, value in (*headers, *masked.trailers) if LABEL.search(value)]
        if data != response.body.data:
            changed.append("the body")
            headers = headers.without("content-encoding")  # Masking has decompressed it.
        if changed:
            self.remarks.append(f"Labels or stars replace the secrets in {', '.join(dict.fromkeys(changed))}.")
        if is_opaque(response.content):
            self.remarks.append("Its body cannot be decoded, so only its raw bytes were searched for secrets.")
        table: TomlTable = {"status": masked.status, "headers": header_table(headers)}
        table["trailers"] = header_table(masked.trailers)
        table |= {"call_ids": [id for id in action.call_ids if not self._secrets.is_in_text(id)], "file": file}
        if _NOT_TEXT.search(to_text(data)):
            return table | {"body_base64": base64.encodebytes(data).decode()}
        return table | {"body": to_text(data)}


def header_table(headers: Headers) -> TomlTable:
    """Return the headers that a mock can be given. A repeated name has a list."""
    names = {name.lower(): name for name, _ in headers.without(*FRAMING) if TOKEN.fullmatch(name)}
    table: TomlTable = {}
    for name in names.values():
        values = [storable(value) for value in headers.get_all(name)]
        table[name] = values if len(values) > 1 else values[0]
    return table


def _toml(value: Any) -> str:
    if isinstance(value, list) and len(value) > 1:
        return "[\n" + "".join(f"  {_toml(item)},\n" for item in value) + "]"
    if isinstance(value, list):
        return f"[{_toml(value[0])}]"
    if isinstance(value, str) and value.replace("\n", "").isprintable():  # Without escapes, where TOML allows that.
        if "\n" in value and "'''" not in value and not value.endswith("'"):
            return f"'''\n{value}'''"
        if '"' in value and "'" not in value and "\n" not in value:
            return f"'{value}'"
    if isinstance(value, str):  # JSON's escapes are TOML's too.
        return to_json(utf8(value).decode()).replace("\x7f", "\\u007f")
    item: Item = tomlkit.item(value)
    return item.as_string()
