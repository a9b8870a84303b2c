"""The commands that test a config, or the paper, against its claims."""
