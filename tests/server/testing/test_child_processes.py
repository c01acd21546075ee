"""The processes that a marked test starts use the tap, however they are started and whatever their environment."""

import json

pytest_plugins = ["pytester"]

SOURCE = """
import multiprocessing, shlex, shutil
from unittest import mock
marked = pytest.mark.recording("children.har")
posix = pytest.mark.skipif(os.name != "posix", reason="Needs POSIX.")
OWN = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ} | {"no_proxy": "*"}
DIRECT = f"import http.client as c; x = c.HTTPConnection('{HTTP[7:]}'); x.request('POST', '/direct'); x.getresponse()"

def python(path):
    return [sys.executable, "-c", f"import urllib.request as r; r.urlopen('{HTTPS}/{path}', b'x').read()"]

def post(path):
    urllib.request.urlopen(f"{HTTPS}/{path}", b"x").close()

def run_process(method, target, *arguments):
    process = multiprocessing.get_context(method).Process(target=target, args=arguments)
    process.start()
    process.join()
    return process.exitcode

@posix
def test_starts_the_fork_server_without_the_marker():
    assert run_process("forkserver", os.getpid) == 0

@marked
def test_subprocess():
    subprocess.run(python("subprocess"), env=OWN, check=True)

@marked
@pytest.mark.skipif(not shutil.which("curl"), reason="Needs curl.")
def test_curl():
    subprocess.run(["curl", "-fsS", "-d", "x", f"{HTTPS}/curl"], env=OWN, check=True)

@marked
@pytest.mark.skipif(not shutil.which("node"), reason="Needs Node.")
def test_node():
    code = f"fetch('{HTTPS}/node', {{method: 'POST'}}).then(r => r.text())"
    subprocess.run(["node", "-e", code], env=OWN, check=True)

@marked
def test_asyncio():
    async def run():
        process = await asyncio.create_subprocess_exec(*python("asyncio"), env=OWN)
        return await process.wait()
    assert asyncio.run(run()) == 0

@marked
@posix
def test_posix_spawn():
    assert os.waitpid(os.posix_spawn(sys.executable, python("posix_spawn"), OWN), 0)[1] == 0

@marked
@posix
def test_system():
    with mock.patch.dict(os.environ, OWN, clear=True):
        assert os.system(shlex.join(python("system"))) == 0
        assert os.environ == OWN

@marked
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_multiprocessing(method):
    with mock.patch.dict(os.environ, OWN, clear=True):
        assert run_process(method, post, method) == 0

@marked
def test_a_wrapped_function_can_be_pickled():
    assert run_process("spawn", os.system, "exit 0") == 0

@marked
def test_a_grandchild():
    code = f"import subprocess; subprocess.run({python('grandchild')!r}, env={OWN!r}, check=True)"
    subprocess.run([sys.executable, "-c", code], env=OWN, check=True)

@pytest.fixture(scope="module")
def seeded():
    subprocess.run(python("fixture"), env=OWN, check=True)

@marked
def test_a_fixture_s_child(seeded):
    pass

@marked
def test_the_child_keeps_its_own_settings(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('own')")
    command = [sys.executable, "-c", "import os; print(os.environ['NAME'], 'HOME' in os.environ)"]
    output = subprocess.check_output(command, env=OWN | {"PYTHONPATH": str(tmp_path), "NAME": "ada"}, text=True)
    assert output.split() == ["own", "ada", "False"]

@marked
def test_a_child_that_ignores_the_variables():
    if BROKEN:
        subprocess.run([sys.executable, "-c", DIRECT], env=OWN)

def test_nothing_changes_without_the_marker():
    command = [sys.executable, "-c", "import os; print('HTTP_PROXY' in os.environ)"]
    assert subprocess.check_output(command, env=OWN, text=True).strip() == "False"
"""


def test_children_are_recorded_and_played_back(project, origin, monkeypatch):
    project.write(SOURCE)
    assert project.run("--flowtap-record") == {}
    entries = json.loads((project.folder / "children.har").read_bytes())["log"]["entries"]
    sent = sorted(origin.https + received.target for received in origin.received)
    assert sorted(entry["request"]["url"] for entry in entries) == sent
    assert f"{origin.https}/grandchild" in sent

    origin.reset()
    monkeypatch.setenv("BROKEN", "1")
    failed = project.run()
    assert failed.keys() == {"test_a_child_that_ignores_the_variables"}
    assert "went past the tap, and was stopped" in failed["test_a_child_that_ignores_the_variables"]
    assert origin.received == []
