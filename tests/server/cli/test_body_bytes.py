import gzip
import os

import pytest
from typer.testing import CliRunner

from flowtap.cli.app import app
from flowtap_store.errors import FlowtapError
from tests.support.flows import make_flow
from tests.support.frames import make_socket

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(10))
LOGIN = b'{ "password": "glaze-Pw-7731x" }'


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.fixture(autouse=True)
def flows(save):
    save(make_flow(body=LOGIN, reply=gzip.compress(PNG), reply_headers={"Content-Encoding": "gzip"}), make_socket(PNG))


def test_raw_and_hex():
    assert run("show", "1", "response.body", "--raw").stdout_bytes == PNG
    assert run("show", "2", "messages[-1].data", "--hex").stdout.splitlines() == [
        "00000000  89 50 4e 47 0d 0a 1a 0a 00 01 02 03 04 05 06 07  .PNG............",
        "00000010  08 09                                            ..",
    ]


def test_bytes_are_masked_unless_revealed():
    masked = run("show", "1", "request.body", "--raw")
    assert masked.stdout.startswith('{ "password": "<secret:')
    assert "--reveal" in masked.stderr
    revealed = run("show", "1", "request.body", "--raw", "--reveal")
    assert (revealed.stdout_bytes, revealed.stderr) == (LOGIN, "")


def test_a_file_is_replaced_only_with_force(tmp_path):
    file = tmp_path / "out"
    run("show", "1", "-o", str(file))
    with pytest.raises(FlowtapError, match="--force"):
        run("show", "1", "request.body", "-o", str(file))
    assert file.read_bytes() == PNG
    run("show", "1", "request.body", "-o", str(file), "--force")
    assert b"<secret:" in file.read_bytes()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="Windows has no such files.")
def test_force_replaces_no_pipe_or_device(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with pytest.raises(FlowtapError, match="not a regular file"):
        run("show", "1", "-o", str(pipe), "--force")
    assert pipe.is_fifo()


@pytest.mark.parametrize(("path", "reason"), [("request.url", "Only a body"), ("messages[1]", "1 message")])
def test_a_path_without_bytes(path, reason):
    with pytest.raises(FlowtapError, match=reason):
        run("show", "2", path, "--raw")
