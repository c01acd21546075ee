"""Editing headers and cookies."""

import re

from flowtap_store.model.edit import Edit
from flowtap_store.model.headers import FRAMING, TOKEN, Headers

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


def edit_headers(headers: Headers, edit: Edit) -> Headers:
    def write(old: tuple[str, str] | None, value: str) -> tuple[str, str]:
        name = str(edit.steps[0])
        if not TOKEN.fullmatch(name) or _CONTROL.search(value):
            raise edit.rejected("a header's name is one word, and its value has no line breaks or control characters.")
        as_written = re.findall(re.escape(name), edit.written, re.IGNORECASE) or [name]
        return old[0] if old else as_written[-1], value.strip(" \t")

    if edit.steps and edit.steps[0] in FRAMING:
        raise edit.rejected("it follows from the body. Edit that instead.")
    return Headers(edit.applied_to_pairs(headers, [name.lower() for name, _ in headers], write))


def edit_cookies(headers: Headers, edit: Edit) -> Headers:
    """Edit a request's cookies. HTTP/2 may spread them over several headers, and each stays in its own."""
    positions = [position for position, (name, _) in enumerate(headers) if name.lower() == "cookie"]
    if not positions:
        positions, headers = [len(headers)], Headers((*headers, ("Cookie", "")))
    cookies = [(position, cookie) for position in positions for cookie in headers[position][1].split(";") if cookie]

    def write(old: tuple[int, str] | None, value: str) -> tuple[int, str]:
        name = str(edit.steps[0])
        if not TOKEN.fullmatch(name) or ";" in value or _CONTROL.search(value):
            raise edit.rejected("a cookie's name is one word, and its value has no semicolons or control characters.")
        position, cookie = old or (positions[-1], f" {name}")
        return position, f"{cookie.partition('=')[0]}={value}"

    edited = edit.applied_to_pairs(cookies, [cookie.partition("=")[0].strip() for _, cookie in cookies], write)
    lines = []
    for position, (name, value) in enumerate(headers):
        own_cookies = [cookie for home, cookie in edited if home == position]
        if position not in positions:
            lines.append((name, value))
        elif own_cookies:
            lines.append((name, ";".join(own_cookies).lstrip()))
    return Headers(lines)
