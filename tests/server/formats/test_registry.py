import io
import subprocess
import sys
import zipfile
from pathlib import Path
from pkgutil import resolve_name

import pytest

from flowtap.formats.entries import RecordingError
from flowtap.formats.exporting import format_for_file
from flowtap.formats.recognition import text_starts_with, zip_has_member
from flowtap.formats.registry import ALL_FORMATS, Format
from flowtap_store.errors import UsageError
from tests.support.flows import make_flow
from tests.support.recordings import INVENTED


@pytest.mark.parametrize("format", ALL_FORMATS, ids=lambda format: format.name)
def test_every_entry_names_real_functions(format):
    functions = [resolve_name(name) for name in (format.reader, format.writer) if name]
    assert functions
    assert all(map(callable, functions))
    assert bool(format.reader) == bool(format.recognises)


def test_reading_another_format_does_not_load_mitmproxy():
    script = (
        "import sys, pathlib, flowtap.formats.exporting, flowtap.formats.reading as reading\n"
        "assert list(reading.read_flows(pathlib.Path(sys.argv[1])))\n"
        "print('mitmproxy' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, INVENTED / "shop.chlsj"], text=True)
    assert printed.strip() == "False"


def read_trial(file):
    yield make_flow(body=file.read())


def zipped(name):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr("first", "")
        archive.writestr(name, "")
    return out.getvalue()


@pytest.mark.parametrize(
    ("recognises", "data"),
    [
        (zip_has_member(r"raw/\d+_c\.txt"), zipped("raw/1_c.txt")),
        (text_starts_with(r"(?s)<.*<items burpVersion"), b'<?xml version="1.0"?>\n<items burpVersion="1"/>'),
        (text_starts_with("interactions:"), "\ninteractions: []".encode("utf-16")),
    ],
    ids=["zip", "xml", "yaml"],
)
def test_one_entry_adds_a_format_and_leaves_the_others_alone(read, monkeypatch, recognises, data):
    trial = Format(
        name="trial", help="a trial", suffixes=(".trial",), recognises=recognises, reader=f"{__name__}:read_trial"
    )
    for module in ("reading", "registry"):
        monkeypatch.setattr(f"flowtap.formats.{module}.ALL_FORMATS", [trial, *ALL_FORMATS])
    assert [flow.request.body.data for flow in read(data)] == [data]
    for name in ("shop.chlz", "shop.chlsx"):
        assert len(read((INVENTED / name).read_bytes())) > 1
    with pytest.raises(RecordingError, match=r"Give a trial, a HAR, .*, a Charles session or a mitmproxy dump"):
        read(b"words")


@pytest.mark.parametrize(
    ("name", "format"), [("a.MITM", "mitm"), ("a.sh", "curl"), ("a.json", "har"), ("a.txt", "har"), ("a", "har")]
)
def test_the_ending_of_a_name_chooses_the_format(name, format):
    assert format_for_file(Path(name)).name == format


@pytest.mark.parametrize("name", ["a.chls", "a.chlsx", "a.chlz", "a.zhar"])
def test_an_ending_that_is_only_read_is_refused(name):
    with pytest.raises(UsageError, match=r"Name the file \.har, \.chlsj or \.mitm"):
        format_for_file(Path(name))
