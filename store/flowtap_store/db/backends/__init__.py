"""Everything that differs between SQLite and PostgreSQL. Only `Database` uses it."""
