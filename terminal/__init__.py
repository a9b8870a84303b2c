"""What the CLI shows to a person."""
