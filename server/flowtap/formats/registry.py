"""The formats that flowtap reads and writes.

To add one, write its module and add its entry to `ALL_FORMATS`. Readers and writers are given by name and are
imported only when they are used, because some of them load mitmproxy, which is slow.
"""

from dataclasses import dataclass

from flowtap.formats.recognition import Recogniser, bytes_start_with, text_starts_with, zip_has_member


@dataclass(frozen=True, kw_only=True)
class Format:
    name: str
    help: str
    """What users call such a file, as in "Give a HAR"."""
    suffixes: tuple[str, ...] = ()
    """An export gets the first one. Files with the others are only read."""
    recognises: Recogniser | None = None
    """Tells by its content whether a file is for `reader`."""
    reader: str | None = None
    """`module:function`. The function takes the open file, and yields an `EntryResult` for each entry."""
    writer: str | None = None
    """`module:function`. The function takes the flows and a binary file."""
    exporter: str = "flowtap.formats.exporting:export_every_match"
    """`module:function`. The function takes an `Export`, chooses its flows, writes them, and returns how many."""
    is_text: bool = True
    """Whether `writer` writes text, which a terminal or an answer can show."""

    @property
    def suffix(self) -> str:
        return self.suffixes[0]


# The first format that recognises a file reads it. So a format that is one kind of JSON, XML or zip goes above the
# entry that takes any JSON, XML or zip.
ALL_FORMATS = [
    Format(
        name="playwright",
        help="a HAR",
        recognises=zip_has_member(r"(?i).*\.har"),
        reader="flowtap.formats.har.reading:read_zipped_har",
    ),
    Format(
        name="vcrpy",
        help="a vcrpy cassette",
        recognises=text_starts_with(r'\{\s*("version"\s*:\s*1\s*,\s*)?"interactions"'),
        reader="flowtap.formats.vcrpy:read_json_cassette",
    ),
    Format(
        name="saz",
        help="a Fiddler archive",
        suffixes=(".saz",),
        recognises=zip_has_member(r"(?i)raw[/\\]([0-9]+_c\.txt)?"),
        reader="flowtap.formats.fiddler:read_saz",
    ),
    Format(
        name="burp",
        help="Burp's XML",
        recognises=text_starts_with(r"(?s)(<\?.*?\?>\s*|<!--.*?-->\s*)*+<(!DOCTYPE\s+)?items\b"),
        reader="flowtap.formats.burp:read_burp",
    ),
    Format(
        name="har",
        help="a HAR",
        suffixes=(".har", ".zhar"),
        recognises=text_starts_with(r"\{"),
        reader="flowtap.formats.har.reading:read_har",
        writer="flowtap.formats.har.writing:write_har",
    ),
    Format(
        name="chlsj",
        help="a Charles session",
        suffixes=(".chlsj",),
        recognises=text_starts_with(r"\["),
        reader="flowtap.formats.charles.chlsj:read_chlsj",
        writer="flowtap.formats.charles.chlsj:write_chlsj",
    ),
    Format(
        name="chlsx",
        help="a Charles session",
        suffixes=(".chlsx",),
        recognises=text_starts_with("<"),
        reader="flowtap.formats.charles.chlsx:read_chlsx",
    ),
    Format(
        name="chlz",
        help="a Charles session",
        suffixes=(".chlz",),
        recognises=bytes_start_with(rb"PK(\x03\x04|\x05\x06)"),
        reader="flowtap.formats.charles.chlz:read_chlz",
    ),
    Format(
        name="chls",
        help="a Charles session",
        suffixes=(".chls",),
        recognises=bytes_start_with(rb"\xac\xed\x00\x05"),
        reader="flowtap.formats.charles.chls:read_chls",
    ),
    Format(
        name="mitm",
        help="a mitmproxy dump",
        suffixes=(".mitm",),
        recognises=bytes_start_with(rb"[0-9]{1,12}:[0-9]{1,3}:"),
        reader="flowtap.formats.mitm.reading:read_mitm",
        writer="flowtap.formats.mitm.writing:write_mitm",
        is_text=False,
    ),
    Format(
        name="vcrpy",
        help="a vcrpy cassette",
        recognises=text_starts_with(r"(?ms).*^interactions:"),
        reader="flowtap.formats.vcrpy:read_yaml_cassette",
    ),
    Format(
        name="html",
        help="a page for people",
        suffixes=(".html",),
        writer="flowtap.formats.html:write_html",
        exporter="flowtap.formats.html:export_html",
    ),
    Format(name="curl", help="curl commands", suffixes=(".sh",), writer="flowtap.formats.curl:write_curl"),
    Format(name="python", help="a Python script", suffixes=(".py",), writer="flowtap.formats.python:write_python"),
    Format(
        name="openapi",
        help="an OpenAPI description",
        suffixes=(".json",),
        writer="flowtap.formats.openapi:write_openapi",
    ),
]


def one_of(choices: list[str]) -> str:
    """Join two or more choices as in "a, b or c"."""
    return f"{', '.join(choices[:-1])} or {choices[-1]}"


def readable_formats() -> str:
    """Name the kinds of file that can be imported, for help texts and error messages."""
    kinds = dict.fromkeys(format.help for format in ALL_FORMATS if format.reader)
    return one_of(list(kinds))
