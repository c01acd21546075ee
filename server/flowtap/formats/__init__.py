"""Reading and writing recordings. Each format has a module or a folder, and an entry in `registry.py`."""
