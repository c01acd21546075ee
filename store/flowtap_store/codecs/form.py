"""URL-encoded forms, whose syntax a URL's query shares."""

from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, unquote_plus

from flowtap_store.codecs.plain import TextCodec
from flowtap_store.model.codec import check_value_count
from flowtap_store.model.content import Content
from flowtap_store.model.edit import Edit
from flowtap_store.model.json_values import gather

FORM_TYPE = "application/x-www-form-urlencoded"


class FormCodec(TextCodec):
    """Decodes a form to its fields. A repeated name gets a list."""

    name = "form"

    def accepts(self, content: Content) -> bool:
        return "x-www-form-urlencoded" in content.media_type

    def decode(self, content: Content) -> Any:
        check_value_count(content.text.count("&"))
        pairs = parse_qsl(
            content.text, keep_blank_values=True, encoding=content.charset, errors=content.decoding_errors
        )
        return gather(pairs)

    def edit(self, content: Content, edit: Edit) -> bytes:
        text = content.data.decode(content.charset, "surrogateescape")
        return edit_urlencoded(text, edit, content.charset).encode(content.charset, "surrogateescape")

    def escapes_text(self, content: Content) -> bool:
        return True


def edit_urlencoded(text: str, edit: Edit, charset: str = "utf-8") -> str:
    """Edit a query or a form. A space is written the way that the text already writes it."""
    writes_space_as_plus = "+" in text and "%20" not in text

    def escape(plain: str) -> str:
        if writes_space_as_plus:
            return quote_plus(plain, "", charset, "surrogateescape")
        return quote(plain, "", charset, "surrogateescape")

    def write(old: str | None, value: str) -> str:
        if old is None:
            return f"{escape(str(edit.steps[0]))}={escape(value)}"
        name, _, _ = old.partition("=")
        return f"{name}={escape(value)}"

    fields = text.split("&") if text else []
    names = [unquote_plus(field.partition("=")[0], charset, "surrogateescape") for field in fields]
    return "&".join(edit.applied_to_pairs(fields, names, write))
