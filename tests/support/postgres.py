"""A PostgreSQL server of the tests' own, which they may stop and start. It asks for passwords."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psutil
import psycopg

from tests.support.processes import eventually, free_port

PASSWORD = "hunter2-of-the-admin"


class Postgres:
    def __init__(self, folder):
        self.port = free_port()
        self._options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "postgres")
            self._options["user"] = "postgres"
        (folder / "password").write_text(PASSWORD, encoding="utf-8")
        (folder / "password").chmod(0o644)
        login = ["-U", "postgres", "-A", "scram-sha-256", "--pwfile", "password"]
        subprocess.run(["initdb", "data", *login, "-E", "UTF8", "--locale=C", "--no-sync"], check=True, **self._options)
        self._process = None

    def start(self, **settings):
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""} | settings
        arguments = [f"--{name}={value}" for name, value in settings.items()]
        self._process = subprocess.Popen(["postgres", "-D", "data", "-F", *arguments], **self._options)
        eventually(self._answers)

    def stop(self, *, crash=False):
        self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._process.wait(60)

    def processes(self):
        server = psutil.Process(self._process.pid)
        return [server, *server.children()]

    def url(self, database="postgres", login=f"postgres:{PASSWORD}"):
        return f"postgresql://{login}@127.0.0.1:{self.port}/{database}"

    def create_database(self, options=""):
        """Return its name."""
        name = f"flowtap_{uuid.uuid4().hex}"
        run_sql(self.url(), f"CREATE DATABASE {name} TEMPLATE template0 {options}")
        return name

    def _answers(self):
        assert self._process.poll() is None, "PostgreSQL did not start"
        try:
            return run_sql(self.url(), "SELECT 1")
        except psycopg.OperationalError:
            return False


def run_sql(url, statements):
    """Return the rows of the first statement, if it has any."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statements)
        return cursor.description and cursor.fetchall()


@contextmanager
def run_postgres():
    with tempfile.TemporaryDirectory() as folder:  # Not pytest's, which only its owner may enter.
        server = Postgres(Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop(crash=True)
