"""The machinery behind the pytest plugin, which imports it only once a test asks for traffic."""
