"""The commands that test a config, or the paper, against its claims."""

from typing import Any

import click

from ..terminal.command import Result, execute
from .options import JSON, SET, together


@click.command()
@click.argument("config")
@together(SET, JSON)
def check(as_json: bool, **options: Any) -> None:
    """Test CONFIG's gradient, coherence, hypotheses and step size, without running it.

    The exit status is 1 if the gradient is wrong.

    \b
    Examples:
      dasgd check quickstart
      dasgd check my.toml --set step.scale=0.1
    """

    def action(observer: Any) -> Result:
        from ..api.checking import check
        from ..terminal.check import describe

        found = check(**options)
        return Result(found, describe(found))

    execute(action, as_json)
