"""Arithmetic: problems, constraint sets, schedules, methods and noise. No I/O."""
