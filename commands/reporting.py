"""The command that draws runs."""
