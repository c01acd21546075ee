import pytest

from tests.support.projects import Project


@pytest.fixture
def project(pytester, origin, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(origin.ca_file))
    return Project(pytester, origin)
