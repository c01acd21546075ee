"""The implementation of the pytest plugin, which imports it only once a test asks for traffic.

In pytest's process, `session` decides whose traffic is passing: a test's (`test_context`), or that of a fixture with a
wider scope (`fixture_context`). `redirection` sends that traffic to the tap. The tap runs in a process of its own,
`worker`, which plays back and writes the files (`recording_file`).
"""
