"""Reading a rules file. Each rule gets the checks of the command that adds its kind."""

import base64
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from flowtap.analysis.mock_responses import from_file, overridden
from flowtap.analysis.mocking import check_effect, url_terms
from flowtap.analysis.read_context import ReadContext
from flowtap.analysis.rewriting import Rewrites
from flowtap.analysis.rules import check_times
from flowtap.charles.throttling import hosts_filter, tap_throttle
from flowtap_store.errors import FlowtapError, RefusedError, UsageError, choose, unknown
from flowtap_store.filter.stages import check_decidable, deadline_of
from flowtap_store.filter.terms import filter_text
from flowtap_store.http.origins import is_loopback
from flowtap_store.model.actions import Action, Drop, Forward, Respond, Rewrite
from flowtap_store.model.edit import read_assignments
from flowtap_store.model.field_path import format_path
from flowtap_store.model.json_values import JSON_DECODER, to_json
from flowtap_store.model.sides import Response
from flowtap_store.model.text import LABEL, storable, to_text
from flowtap_store.units import MB, format_size, parse_duration

type TomlTable = dict[str, Any]

MAX_SIZE = 100 * MB
MAX_RULES = 200
THROTTLE_FIGURES = ("down", "up", "latency", "jitter", "fail")

_TYPE_NAMES = {str: "text in quotes", int: "a whole number", float: "a decimal", bool: "true or false"}
_TYPE_NAMES |= {list: "a list", dict: "a table"}
_KEYS: dict[str, dict[str, tuple[type, ...]]] = {
    "mock": {
        **dict.fromkeys(("url", "method", "filter", "file", "body_base64"), (str,)),
        **dict.fromkeys(("headers", "trailers"), (dict,)),
        **dict.fromkeys(("status", "times"), (int,)),
        "body": (str, dict, list),
        "call_ids": (list,),
        "delay": (int, float, str),
        "drop": (bool,),
    },
    "rewrite": {
        **dict.fromkeys(("filter", "to", "pause"), (str,)),
        "set": (list, dict),
        "remove": (list,),
        "times": (int,),
    },
    "throttle": {**dict.fromkeys(("preset", "host"), (str,)), **dict.fromkeys(THROTTLE_FIGURES, (int, float))},
}


class FileRule(NamedTuple):
    filter: str
    action: Action
    times: int | None


@dataclass(frozen=True)
class RulesFile:
    path: Path
    """Absolute."""
    rules: list[FileRule]
    remarks: list[str]
    """What the user should know before traffic meets these rules."""


def read_rules(context: ReadContext, path: Path, *, with_credentials: bool) -> RulesFile:
    """Return a file's rules, in order.

    Raises:
        FlowtapError: The file or one of its rules is wrong. The message names both.
    """
    tables = _read_tables(path)
    context.store.database.open(for_writing=True)
    file = RulesFile(path.resolve(), [], [])
    for number, table in enumerate(tables, 1):
        try:
            rule = _read_rule(context, table, file.path.parent, with_credentials=with_credentials)
        except FlowtapError as error:
            raise type(error)(f"{path}, rule {number}: {context.mask().text(str(error))} Nothing was loaded.") from None
        file.rules.append(rule)
        remark = _remark(rule.action)
        if remark:
            file.remarks.append(f"Rule {number} of {path.name} {remark}")
    return file


def _read_tables(path: Path) -> list[TomlTable]:
    try:
        if not path.is_file():  # Opening a pipe would wait for ever.
            raise UsageError(f"{path} is not a file. `flowtap rules save FILE` writes one.")
        if path.stat().st_size > MAX_SIZE:
            raise RefusedError(f"{path} is over {format_size(MAX_SIZE)}. Move large bodies out, with `file`.")
        document = tomllib.loads(path.read_bytes().decode("utf-8-sig"), parse_float=JSON_DECODER.parse_float)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it in that encoding.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    layout = 'Start each rule with [[rule]], and then a line such as kind = "mock".'
    tables = document.pop("rule", [])
    if document:
        raise UsageError(f"{path}: {unknown('key', next(iter(document)), ['rule'])} {layout}")
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"{path}: {layout}")
    if len(tables) > MAX_RULES:
        raise RefusedError(f"{path} has over {MAX_RULES} rules. To answer that many requests, use --playback.")
    return tables


def _read_rule(context: ReadContext, table: TomlTable, folder: Path, *, with_credentials: bool) -> FileRule:
    if "kind" not in table:
        raise UsageError(f"It has no kind. Give one of: {', '.join(_KEYS)}.")
    kind = choose("kind", str(table.pop("kind")), _KEYS)
    _check_keys(kind, table)
    filter = table.get("filter", "").strip()
    action: Action
    if kind == "mock":
        if not filter and not table.get("url"):
            raise UsageError("Give a url, such as */cart, or a filter.")
        filter = " ".join([*map(filter_text, url_terms(table.get("url"), table.get("method"))), filter])
        action = _read_mock(table, folder)
    elif kind == "rewrite":
        action = Rewrites(context).checked_action(
            filter,
            set=_read_values(table.get("set", [])),
            remove=table.get("remove", []),
            to=table.get("to"),
            pause=table.get("pause"),
            with_credentials=with_credentials and "to" in table,
        )
    else:
        filter = hosts_filter(table.get("host"))
        figures = {name: table[name] for name in THROTTLE_FIGURES if name in table}
        if not figures and not table.get("preset"):
            raise UsageError(f"Give a preset, such as 3G, or one of {', '.join(THROTTLE_FIGURES)}.")
        action, _ = tap_throttle(table.get("preset", ""), figures)
    filter = storable(filter.strip())
    check_times(table.get("times"))
    check_decidable(context.store.parse(filter), deadline_of(action))
    return FileRule(filter, action, table.get("times"))


def _check_keys(kind: str, table: TomlTable) -> None:
    for key, value in table.items():
        if key == "with_credentials":
            raise RefusedError(
                "A file cannot agree to send credentials to another origin. Remove with_credentials, and if you "
                "agree, run `flowtap rules load` with --with-credentials."
            )
        types = _KEYS[kind].get(key)
        if not types:
            raise UsageError(unknown(f"key of a {kind}", key, _KEYS[kind]))
        if not any(isinstance(value, type) for type in types) or (isinstance(value, bool) and bool not in types):
            raise UsageError(f"{key} must be {' or '.join(_TYPE_NAMES[type] for type in types)}.")
        if isinstance(value, list) and key != "body" and not all(isinstance(item, str) for item in value):
            raise UsageError(f"Each item of {key} must be {_TYPE_NAMES[str]}.")
        try:
            to_json(value)
        except TypeError:
            raise UsageError(f"{key} holds a date or a time. Put it in quotes.") from None


def _read_values(given: list[str] | TomlTable) -> dict[str, Any]:
    """Read `set`: a list like the values of `--set`, or a table of paths."""
    if isinstance(given, list):
        return read_assignments(given)
    values: dict[str, Any] = {}
    for key, value in given.items():
        if key in ("request", "response") and isinstance(value, dict):  # TOML has split an unquoted path at its dots.
            values |= _joined_paths(value, (key,))
        else:
            values[key] = value
    return values


def _joined_paths(value: Any, path: tuple[str, ...]) -> dict[str, Any]:
    """Return the values in nested tables by their paths. A list is one value, which replaces the whole list."""
    if not isinstance(value, dict) or not value:
        return {format_path(path): value}
    values: dict[str, Any] = {}
    for name, child in value.items():
        values |= _joined_paths(child, (*path, name))
    return values


def _read_mock(table: TomlTable, folder: Path) -> Action:
    delay = table.get("delay", 0)
    if isinstance(delay, str):
        delay = parse_duration(delay, default_unit="s")
    bodies = [key for key in ("body", "body_base64", "file") if key in table]
    if len(bodies) > 1:
        raise UsageError(f"A mock has one body. Give only one of {' and '.join(bodies)}.")
    answers = bool(bodies) or "status" in table
    has_headers = "headers" in table or "trailers" in table
    check_effect(answers=answers, has_headers=has_headers, seconds=delay, drop=table.get("drop", False))
    if table.get("drop"):
        return Drop(delay=delay)
    if not answers:
        return Forward(delay=delay)
    response = Response(status=200)
    file = None
    if "file" in table:
        file = str(_served_file(folder, table["file"]))
        response = from_file(file)
    body = table.get("body")
    if "body_base64" in table:
        try:
            body = base64.b64decode("".join(table["body_base64"].split()), validate=True)
        except ValueError:
            raise UsageError("body_base64 is not Base64. For text, use body.") from None
    response = overridden(response, table.get("status"), table.get("headers", {}), body)
    trailers = overridden(Response(status=200), None, table.get("trailers", {}), None).headers
    response = replace(response, trailers=trailers)
    return Respond(delay=delay, response=response, call_ids=table.get("call_ids", []), file=file)


def _served_file(folder: Path, name: str) -> Path:
    try:
        path = (folder / name).resolve()
    except (OSError, ValueError, RuntimeError):
        raise UsageError(f"{name[:200]!r} is no usable path.") from None
    if not path.is_relative_to(folder):
        raise RefusedError(f"{name[:200]!r} leads out of the folder of the rules file. Copy that file into it.")
    return path


def _remark(action: Action) -> str | None:
    if isinstance(action, Respond):
        response = action.response
        texts = [to_text(response.body.data).replace("&lt;", "<").replace("&gt;", ">")]
        texts += [value for _, value in (*response.headers, *response.trailers)]
        if any(LABEL.search(text) for text in texts):
            return "answers with <secret:…> labels as plain text. If the app needs values there, write test values."
    if isinstance(action, Rewrite) and action.to and not is_loopback(action.to):
        if action.with_credentials:
            return f"sends requests to {action.to}, with all their credentials."
        return f"sends requests to {action.to}, without the credentials that this origin has not carried."
    return None
