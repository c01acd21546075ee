"""These tests run under `.ci/with-postgres`, which puts PostgreSQL's programs on the PATH."""

import os

import pytest

from tests.support.postgres import run_postgres


@pytest.fixture(scope="session")
def postgres():
    if not os.environ.get("TEST_POSTGRES_URL"):
        pytest.skip("needs PostgreSQL: run it under .ci/with-postgres")
    with run_postgres() as server:
        yield server


@pytest.fixture
def database(postgres):
    """The name of a new database."""
    return postgres.create_database()


@pytest.fixture
def db(postgres, database, configure):
    configure(db=postgres.url(database))
    return postgres.url(database)
