"""The commands. Each parses its options and calls the Python API, which it imports only then."""

from collections.abc import Callable
from typing import Any

import click

from . import __version__
from .terminal.command import Result, execute

Decorator = Callable[[Any], Any]


def _together(*options: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


COUNT = click.IntRange(min=1)
JSON = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and no more.")
SET = click.option(
    "--set",
    "changes",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a key, as in step.scale=0.1.",
)
OUT = click.option("-o", "--out", metavar="DIR", help="A new folder. [default: one under runs/]")
CONFIG = click.option("--config", metavar="CONFIG", help="The config that names your code or data.")
FORCE = click.option("--force", is_flag=True, help="Replace the output if it exists.")
POOL = _together(
    click.option("--jobs", type=COUNT, metavar="N", help="Cores to use. [default: all]"),
    click.option("--dask", metavar="ADDRESS", help="Use this Dask scheduler's workers instead."),
)
ENSEMBLE = _together(
    click.option("--runs", type=COUNT, metavar="S", help="Add an ensemble of S members."), POOL
)
ADVERTISE = click.option(
    "--advertise", metavar="HOST[:PORT]", help="The master's address, as workers must dial it."
)
BIND = click.option("--bind", metavar="ADDRESS", help="Where to listen for workers, as HOST:PORT.")
HOSTS = _together(
    click.option("--hosts", metavar="A,B:4", help="Start the workers on these hosts, through ssh."),
    click.option("--ssh", default="ssh", metavar="COMMAND", help="ssh, with any options."),
    click.option("--remote-python", metavar="PATH", help="Their interpreter. [default: as here]"),
    click.option("--remote-dir", metavar="DIR", help="Their folder. [default: as here]"),
)


def _with_hosts(options: dict[str, Any]) -> dict[str, Any]:
    from .engines.ssh import Hosts

    given = [options.pop(key) for key in ("hosts", "ssh", "remote_python", "remote_dir")]
    return options | {"hosts": Hosts(*given) if given[0] else None}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__)
def main() -> None:
    """A laboratory for asynchronous SGD under large delays.

    \b
    Examples:
      dasgd run quickstart -o runs/first    eight workers, two of which fall ever further behind
      dasgd replay runs/first               recompute that run bit for bit
      dasgd report runs/first               its figures, as one HTML page

    The exit status is 0 if finished, 2 for bad input, 130 if interrupted, and 1 otherwise.
    """


@main.command()
@click.argument("config")
@_together(OUT, SET, ENSEMBLE, HOSTS, BIND, ADVERTISE, JSON)
def run(as_json: bool, **options: Any) -> None:
    """Run CONFIG: a TOML file, or the name of a built-in config.

    \b
    Examples:
      dasgd run quickstart
      dasgd run linear --set step.scale=0.003 -o runs/gentle
      dasgd run quickstart --set engine=virtual --runs 100
      dasgd run my.toml --hosts node1:4,node2:4
    """

    def action(observer: Any) -> Any:
        from .api.running import run

        return run(observer=observer, **_with_hosts(options))

    execute(action, as_json)


@main.command()
@click.argument("config")
@click.option("--bind", required=True, metavar="ADDRESS", help="Where to listen, as HOST:PORT.")
@_together(ADVERTISE, OUT, SET, JSON)
def master(as_json: bool, **options: Any) -> None:
    """Run CONFIG for workers that join from other machines.

    It writes DIR/join.json, which holds the address and the keys, and waits for its workers.

    \b
    Example:
      dasgd master quickstart --bind 0.0.0.0:5555 -o runs/grid
    """

    def action(observer: Any) -> Any:
        from .api.running import run

        return run(observer=observer, **options)

    execute(action, as_json)


@main.command()
@click.argument("join_file")
@click.option("--count", type=COUNT, default=1, metavar="N", help="Workers to run here.")
@click.option("--processes", type=COUNT, metavar="P", help="Host them in fewer processes.")
@click.option("--group", metavar="NAME", help="Join this group of the master's config.")
@click.option("--slowdown", metavar="KEY=VALUE,...", help="Your own, as in seconds=0.1,power=1.")
@click.option(
    "--patience",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="How long to wait for the join file or a silent master.",
)
@_together(CONFIG, SET, JSON)
def worker(as_json: bool, slowdown: str | None, **options: Any) -> None:
    """Work for the master that wrote JOIN_FILE.

    \b
    Examples:
      dasgd worker runs/grid/join.json --count 4
      dasgd worker join.json --config my.toml --slowdown seconds=0.5,law=pareto
    """

    def action(observer: Any) -> Result:
        from .api.joining import work
        from .spec.loading import parse_changes

        work(
            slowdown=parse_changes(slowdown.strip("{} ").split(",") if slowdown else ()), **options
        )
        return Result({"status": "finished"}, "The master has ended the run.")

    execute(action, as_json)


@main.command()
@click.argument("folder", metavar="DIR")
@_together(CONFIG, SET, HOSTS, BIND, ADVERTISE, JSON)
def resume(as_json: bool, **options: Any) -> None:
    """Go on with a stopped run, or extend a finished one.

    \b
    Examples:
      dasgd resume runs/first
      dasgd resume runs/first --set updates=200000
    """

    def action(observer: Any) -> Any:
        from .api.running import resume

        return resume(observer=observer, **_with_hosts(options))

    execute(action, as_json)


@main.command()
@click.argument("source", metavar="DIR_OR_FILE...", nargs=-1, required=True)
@click.option("--member", type=click.IntRange(min=0), metavar="I", help="Rerun one member alone.")
@click.option("--engine", type=click.Choice(["cluster"]), help="Re-enact it on real workers.")
@_together(CONFIG, SET, OUT, ENSEMBLE, JSON)
def replay(as_json: bool, **options: Any) -> None:
    """Recompute a run and check it, or follow its delays with changes.

    A FILE is a table of delays from any system, and needs --config.

    \b
    Examples:
      dasgd replay runs/first
      dasgd replay runs/first --set step.scale=0.01 --runs 1000
      dasgd replay delays.csv --config quickstart
    """

    def action(observer: Any) -> Any:
        from .api.replaying import replay

        return replay(observer=observer, **options)

    execute(action, as_json)


@main.command()
@click.argument("folder", metavar="DIR")
@click.option("-o", "--out", required=True, metavar="FILE.csv", help="The file to write.")
@_together(FORCE, JSON)
def export(as_json: bool, folder: str, out: str, force: bool) -> None:
    """Write a run's trace as CSV, one row for each request.

    \b
    Example:
      dasgd export runs/first -o trace.csv
    """

    def action(observer: Any) -> Result:
        from .api.opening import export

        return Result(
            {"status": "finished", "file": str(export(folder, out, force))}, f"Wrote {out}."
        )

    execute(action, as_json)
