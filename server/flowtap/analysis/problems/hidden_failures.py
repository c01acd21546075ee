"""Replies that say they failed, behind a status that says they did not."""

import re
from functools import lru_cache
from typing import Any, NamedTuple, override

from flowtap.analysis.problems.call import CheckedCall
from flowtap.analysis.problems.check import Check, Evidence
from flowtap.analysis.problems.failures import message_in
from flowtap.analysis.problems.result import Severity
from flowtap_store.model.field_path import format_path
from flowtap_store.model.json_values import to_json

# These names are in lower case, and without underscores.
_FLAGS = ("ok", "success", "succeeded", "successful", "issuccess")
_ERROR_CODES = ("errcode", "errorcode", "errno", "errorno", "retcode")
_CODES = ("code", "status", "statuscode", "resultcode", "ret", "result")
_ERRORS = ("error", "err")
_ERROR_MESSAGES = ("errormessage", "errormsg")
_ENVELOPES = ("meta", "result", "status", "header", "response", "baseresp")
_TELLING_NAMES = frozenset((*_FLAGS, *_ERROR_CODES, *_CODES, *_ERRORS, *_ERROR_MESSAGES, *_ENVELOPES, "errors"))

_RECORD_ID = re.compile(r"id|(?:job|task|run|build|order|payment)(?:_?id)?", re.IGNORECASE)
_MEANS_SUCCESS = re.compile(r"0*|20[0-9]|ok|none|null|false|no.?error|succe\w+|成功", re.IGNORECASE)
_MENTIONS_SUCCESS = re.compile(r"\bok\b|\bsucce|成功", re.IGNORECASE)
_MEANS_FAILURE = re.compile(r"error|fail|failed|failure", re.IGNORECASE)
_FAILING_CODE = re.compile(r"-[0-9]+|[45][0-9]{2,5}")
_OWN_ERROR_CODE = re.compile(r"(?![12]0+$)[0-9]{4,6}")  # 1000 and 20000 often mean success.


class FailingField(NamedTuple):
    path: tuple[str, ...]
    value: Any
    message: str


def failing_field(call: CheckedCall) -> FailingField | None:
    """Return the field by which a reply says that the call failed: at its top level, or in an envelope there."""
    if not isinstance(call.reply, dict):
        return None
    return _failing_field_in(call.reply, (), call)


def _failing_field_in(fields: dict[str, Any], path: tuple[str, ...], call: CheckedCall) -> FailingField | None:
    for name, value in fields.items():
        plain_name = _telling_name(name)
        if plain_name is None:
            continue
        if plain_name in _ENVELOPES and isinstance(value, dict):
            if not path and not _is_record(fields, call):
                found = _failing_field_in(value, (name,), call)
                if found:
                    return found
        elif _says_failure(plain_name, value, fields, call):
            message = _remark(fields) or message_in(fields)
            if isinstance(value, list | dict):
                message = message_in(value) or message
            return FailingField((*path, name), value, message)
    return None


@lru_cache(maxsize=4096)
def _telling_name(name: str) -> str | None:
    """Return a name in lower case and without underscores, if it is one by which a reply may say that it failed."""
    plain_name = str(name).lower().replace("_", "")
    if plain_name in _TELLING_NAMES:
        return plain_name
    return None


def _is_record(fields: dict[str, Any], call: CheckedCall) -> bool:
    """Whether it is a job or a payment that was only read. That it failed is data: reading it has worked."""
    return call.is_read and any(value and _RECORD_ID.fullmatch(str(name)) for name, value in fields.items())


def _says_failure(name: str, value: Any, fields: dict[str, Any], call: CheckedCall) -> bool:
    if name in _FLAGS:
        return value is False or value == "false" or (value == 0 and bool(_remark(fields)))  # A bare 0 may be a count.
    if not value:
        return False
    if name == "errors":
        if isinstance(value, dict):
            return any(map(message_in, value.values()))
        lists_errors = call.is_read and "error" in call.bucket.endpoint.lower()
        return isinstance(value, list | bool) and not lists_errors
    if _MEANS_SUCCESS.fullmatch(str(value)) or _is_record(fields, call):
        return False
    if name in _ERRORS and isinstance(value, dict):
        return bool(message_in(value)) and not _MEANS_SUCCESS.fullmatch(str(value.get("code", "absent")))
    if not isinstance(value, str | int):
        return False
    if name in _ERROR_CODES:
        return True
    if name in _ERRORS:
        return isinstance(value, str | bool)  # A number may be a measurement.
    if name in _ERROR_MESSAGES:
        return not _MENTIONS_SUCCESS.search(str(value))
    return bool(_MEANS_FAILURE.fullmatch(str(value))) or (name != "result" and _is_failing_code(str(value), fields))


def _remark(fields: dict[str, Any]) -> str:
    return message_in(fields.get("message") or fields.get("msg") or fields.get("status_msg"))


def _is_failing_code(code: str, fields: dict[str, Any]) -> bool:
    """Whether a number in a field such as `code` is that of an error: it comes with a message, and without data."""
    message = _remark(fields)
    if not message or fields.get("data") or _MENTIONS_SUCCESS.search(message):
        return False
    # Beside other fields, a number such as 1001 may be the code of a product or a place.
    is_bare = len(fields.keys() - {"data"}) == 2
    return bool(_FAILING_CODE.fullmatch(code) or (is_bare and _OWN_ERROR_CODE.fullmatch(code)))


class HiddenFailures(Check):
    kind = "hidden_failure"
    title = "Failure behind a 2xx"
    subject = "failures"
    severity = Severity.HIGH

    @override
    def add(self, call: CheckedCall) -> None:
        if not call.succeeded or not call.has_real_answer or call.is_mcp:
            return
        found = failing_field(call)
        if found is None:
            return
        path, value, message = found
        name = ".".join(path)
        hint = f"json:{format_path(('response', 'body', *path))}"
        if isinstance(value, int):
            hint += f"==`{to_json(value)}`"
        if isinstance(value, list | dict):
            evidence = Evidence("{}: {}", name, message or to_json(value), hint=hint)
        elif message and message != value:
            evidence = Evidence('"{}":{}, {}', name, to_json(value), message, hint=hint)
        else:
            evidence = Evidence('"{}":{}', name, to_json(value), hint=hint)
        self.report([call.seen], evidence)
