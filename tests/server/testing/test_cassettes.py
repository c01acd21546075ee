from tests.server.testing.project import Project

CASSETTE = """interactions:
- request: {{body: null, headers: {{}}, method: GET, uri: "{0}/job"}}
  response:
    body: {{string: queued}}
    headers: {{Transfer-Encoding: [chunked], Content-Encoding: [gzip], Date: ['Wed, 04 Mar 2026 10:00:00 GMT']}}
    status: {{code: 200, message: OK}}
- request: {{body: null, headers: {{}}, method: GET, uri: "{0}/job"}}
  response:
    body: {{string: done}}
    headers: {{}}
    status: {{code: 200, message: OK}}
version: 1
"""
TEST = """
@pytest.mark.recording("job.yaml")
def test_job():
    assert [httpx2.get(f"{HTTPS}/job").text for _ in range(2)] == ["queued", "done"]
"""


def test_a_cassette_plays_back_in_its_order_under_the_marker(tmp_path, home, origin, closed_port):
    project = Project(tmp_path, home, origin, closed_port)
    project.write("jobs/test_jobs.py", TEST)
    (tmp_path / "jobs/job.yaml").write_text(CASSETTE.format(origin.https), encoding="utf-8")
    run = project.run("jobs")
    assert (run.failures, run.received) == ({"jobs": {}}, [])
