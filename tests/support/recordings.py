"""Recordings built in one line, and where the ready-made ones are."""

import io
import json
import zipfile
from pathlib import Path

INVENTED = Path(__file__).parents[1] / "server" / "formats" / "invented"
SAMPLES = Path(__file__).parents[3] / "shared" / "samples"


def named(headers):
    return [{"name": name, "value": value} for name, value in dict(headers).items()]


def har_entry(url="https://shop.test/", method="GET", *, request=(), response=(), **entry):
    return {
        "startedDateTime": "2026-03-01T10:00:00Z",
        "time": 12,
        "request": {"method": method, "url": url, "headers": [], **dict(request)},
        "response": {"status": 200, "headers": [], "content": {"size": 0}, **dict(response)},
        **entry,
    }


def har(*entries):
    return json.dumps({"log": {"version": "1.2", "pages": [{"id": "entries"}], "entries": entries}}).encode()


def zipped(members):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return out.getvalue()


def charles_entry(**fields):
    return {
        "status": "COMPLETE",
        "method": "GET",
        "scheme": "https",
        "host": "shop.test",
        "path": "/",
        "times": {"start": "2026-03-01T10:00:00.000Z"},
        "response": {"status": 200},
        **fields,
    }
