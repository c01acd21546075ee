import io

import pytest

from flowtap.formats.exporting import export_flows
from flowtap.formats.reading import read_flows


@pytest.fixture
def write(tmp_path):
    """Put bytes into a file whose name says nothing."""

    def write_file(data, name="recording"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write_file


@pytest.fixture
def read(write):
    return lambda data: list(read_flows(write(data)))


@pytest.fixture
def export():
    def exported(format, *flows):
        out = io.BytesIO()
        assert export_flows(flows, format, out) == len(flows)
        return out.getvalue()

    return exported
