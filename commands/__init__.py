"""The commands. Each parses its options and calls the Python API, which it imports only then."""
