"""The config: its schema, its loading, and the arithmetic that it describes."""
