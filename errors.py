"""The failures that reach a user as a message, without a traceback of ours."""

from typing import Any


class InputError(ValueError):
    """A config, file or option is wrong. The message says where, and what to do."""

    run: Any = None  # the run as far as it got, if one had begun


class RunError(RuntimeError):
    """A run could not go on, or a replay did not match, although the input was well formed."""

    run: Any = None


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a run. Its folder can be read, replayed and resumed."""

    run: Any = None
