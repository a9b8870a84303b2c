"""The Python API. Each command of the CLI calls one function here."""
