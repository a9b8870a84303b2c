"""The command that tunes and compares."""
