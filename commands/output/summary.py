"""A run's summary in words, with the commands to try next."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from dasgd.records.manifest import Manifest
from dasgd.text import clean, fill, number, size, table

Summary = dict[str, Any]
Group = dict[str, Any]

_CLOCKED = ("cluster", "shared", "virtual")  # the engines that time a run, and can resume it
_MOST_GROUPS = _MOST_SHARDS = 12


def describe_run(summary: Summary, manifest: Manifest) -> str:
    blocks = [
        [fill(_title(summary))],
        [fill(line) for line in _inputs(summary)],
        _ensemble(summary["ensemble"]) if summary.get("ensemble") else _results(summary),
        _groups(summary["groups"]),
        [fill(line) for line in _facts(summary)],
        *([fill(note)] for note in summary["notes"]),
        [fill(line) for line in _verdict(summary)],
        _next(summary, manifest) if summary["folder"] else [],
    ]
    return clean("\n\n".join("\n".join(block) for block in blocks if block))


def _title(summary: Summary) -> str:
    engine = summary["engine"]
    title = f"{summary['status'].capitalize()}: {summary['updates']:,} updates ({engine})"
    if summary["seconds"] and engine in _CLOCKED:
        unit = "virtual s" if engine == "virtual" else "s"
        title += f" in {number(summary['seconds'], 3)} {unit}"
    if rate := summary["updates_per_s"]:
        speed = f"{number(rate if rate < 100 else round(rate), 2)} a second"
        title += f", {speed}" if engine in ("cluster", "shared") else f", computed at {speed}"
    return title


def _inputs(summary: Summary) -> list[str]:
    """What was read, so that a misread file shows at once."""
    lines = list(summary.get("read", []))
    if data := summary.get("data"):
        parts = [f"{data['rows']:,} rows"]
        for key in ("features", "parameters", "classes"):
            if data.get(key):
                parts.append(f"{data[key]:,} {key}")
        if data.get("label"):
            parts.append(f"label: {data['label']}")
        if data.get("test_rows"):
            parts.append(f"{data['test_rows']:,} rows held out")
        lines.append(f"Data: {', '.join(parts)}.")
    if shards := summary.get("shards"):
        line = (
            f"Shards: {shards['count']:,} ({shards['kind']}), of {shards['smallest']:,} to "
            f"{shards['largest']:,} rows."
        )
        if shards.get("skew") is not None:
            line += (
                f" Their label skew is {shards['skew']:.2f}, where 0 is the whole set's mix and "
                "1 has nothing in common with it."
            )
        lines.append(line)
    return lines


def _results(summary: Summary) -> list[str]:
    """Rows and columns with nothing in them are left out."""
    points = {"last iterate": "", "ergodic average": "average_"}
    names = [name for name in ("value", "distance") if summary[name] is not None]
    rows = [
        [title, *(number(summary[prefix + name]) for name in names)]
        for title, prefix in points.items()
        if any(summary[prefix + name] is not None for name in names)
    ]
    return table([["", *names], *rows]) if rows else []


def _ensemble(ensemble: dict[str, Any]) -> list[str]:
    keys = ("mean", "std", "min", "q05", "median", "q95", "max")
    titles = {
        f"{prefix}{name}": f"{point} {name}"
        for point, prefix in (("last iterate's", ""), ("ergodic average's", "average_"))
        for name in ("value", "distance")
    }
    for name in ensemble:
        if name.startswith("held_out_"):
            titles[name] = f"held-out {name.removeprefix('held_out_')}"
    rows = [
        [title, *(number(ensemble[name][key]) for key in keys)]
        for name, title in titles.items()
        if ensemble[name]["mean"] is not None
    ]
    lines = table([[f"{ensemble['runs']:,} members", *keys], *rows])
    if ensemble["diverged"]:
        first = ", ".join(map(str, ensemble["diverged_members"][:5]))
        lines.append(
            f"{ensemble['diverged']:,} members diverged (first: {first}), and are left out above."
        )
    return lines


def _groups(groups: list[Group]) -> list[str]:
    shown = groups[:_MOST_GROUPS]
    head = ["group", "workers", "used", "mean delay", "median", "99%", "max", "pending"]
    rows = [_group_row(group) for group in shown]
    if any(group.get("transit_mean") for group in shown):
        head += ["compute", "transit"]
        for row, group in zip(rows, shown, strict=True):
            row += [_seconds(group["service_mean"]), _seconds(group["transit_mean"])]
    lines = list(dict.fromkeys(filter(None, map(_exponent, shown))))  # a backlog's comes once
    if len(groups) > len(shown):
        lines.append(f"{len(groups) - len(shown)} more groups are in the manifest.")
    return [*table([head, *rows]), *map(fill, lines)]


def _group_row(group: Group) -> list[str]:
    pending = number(group["pending"])
    if group["pending"]:
        pending += f" (age {group['oldest_pending']:,})"
    return [
        group["name"],
        number(group["workers"] or None),
        number(group["applied"] + group["buffered"]),
        *(number(group[f"delay_{key}"]) for key in ("mean", "median", "q99", "max")),
        pending,
    ]


def _seconds(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{number(value * 1000, 3)} ms" if value < 1 else f"{number(value, 3)} s"


def _exponent(group: Group) -> str | None:
    fit, configured = group["fit"], group["configured_exponent"]
    name = "The backlog" if fit and fit["method"] == "backlog" else f"Group {group['name']}"
    if configured is not None:
        name += f" (configured q = {number(configured)})"
    if fit is None:
        wanted = configured or group["name"] == "all"
        return f"{name}: the run is too short to tell an exponent." if wanted else None
    if configured == 0 and fit["exponent"] < max(0.2, fit["error"]):
        return None  # bounded, as configured
    basis = "bins of the upper envelope" if fit["method"] == "envelope" else "gradients"
    digits = 2 if fit["error"] >= 0.02 else 3
    base = "(s − s₀)" if fit.get("shift") else "s"
    return (
        f"{name}: delay ≈ floor + a·{base}^q with q = {fit['exponent']:z.{digits}f} ± "
        f"{fit['error']:.{digits}f} (95%), over {fit['points']:,} {basis} with s from "
        f"{fit['s_from']:,} to {fit['s_to']:,}."
    )


def _step(summary: Summary) -> str:
    schedule, scale = summary["schedule"], number(summary["scale"])
    if "step.schedule" in summary["auto"]:
        schedule += " (auto)"
    if "step.scale" in summary["auto"]:
        scale += " (auto)"
    line = f"Step: {schedule}, scale {scale}"
    if summary["offset"]:
        line += f", offset {number(summary['offset'])}"
    first, last = summary.get("first_step"), summary.get("last_step")
    if first is None or first == last == summary["scale"]:
        return f"{line}."
    if last is None:
        return f"{line}. The first step was {number(first, 3)}, and they fall to 0 with the budget."
    return f"{line}. The first step was {number(first, 3)}, and the last {number(last, 3)}."


def _facts(summary: Summary) -> list[str]:
    lines = [_step(summary)]
    if summary["assumption2"].get("applies", True):
        lines.append(f"Assumption 2: {summary['assumption2']['text']}.")
    counts = {"requests lost": summary["lost"], "gradients discarded": summary["discarded"]}
    counts |= {f"messages dropped as {why}": n for why, n in summary.get("dropped", {}).items()}
    if shown := [f"{what}: {count:,}" for what, count in counts.items() if count]:
        lines.append("; ".join(shown).capitalize() + ".")
    if summary.get("bytes") and summary["updates"]:
        each = size(summary["bytes"] / summary["updates"])
        lines.append(f"Sent both ways: {size(summary['bytes'])}, or {each} for each update.")
    scores = summary.get("held_out") or {}
    if shown := [f"{name} {number(score)}" for name, score in scores.items() if score is not None]:
        whose = "sample path" if summary.get("ensemble") else "run"
        lines.append(f"Held out, at the {whose}'s last iterate: {', '.join(shown)}.")
    if shares := summary.get("shard_shares"):
        shown = [f"{share:.1%}" for share in shares[:_MOST_SHARDS]]
        if len(shares) > _MOST_SHARDS:
            shown.append("...")
        lines.append(f"Each shard's share of the gradients used: {', '.join(shown)}.")
    if summary["sha256"]:
        lines.append(f"SHA-256 of x: {summary['sha256']}")
    return lines


def _verdict(summary: Summary) -> list[str]:
    if summary["status"] == "diverged":
        return [f"Diverged: {summary['message']}."]
    if summary["status"] == "finished" and summary["message"]:
        return [f"The run was {summary['message']}."]
    if summary.get("verified"):
        line = f"Verified: the replay matches {summary['replay_of']} bit for bit"
        upto = summary.get("verified_to", summary["updates"])
        if upto < summary["updates"]:
            line += f", up to its last reading at n = {upto:,}"
        return [f"{line}."]
    if summary.get("changed"):
        changed = ", ".join(summary["changed"])
        return [f"A what-if along the delays of {summary['replay_of']}. Changed: {changed}."]
    return []


def _next(summary: Summary, manifest: Manifest) -> list[str]:
    """Commands that can be pasted as they are."""
    path = summary["folder"]
    if path.startswith("-"):
        path = f"./{path}"
    folder, options = shlex.quote(path), manifest.options()
    commands = [
        f"replay {folder} --verify{options}",
        f"report {folder}{options}",
        f"export {folder} -o {shlex.quote(os.path.join(path, 'trace.csv'))}",
    ]
    if summary["status"] in ("interrupted", "failed") and summary["engine"] in _CLOCKED:
        commands.insert(0, f"resume {folder}{options}")
    return [f"Saved in {folder}. Next:", *(f"  {_program()} {command}" for command in commands)]


def _program() -> str:
    """How to start this same installation from the user's shell."""
    script = Path(sys.executable).with_name("dasgd")
    if Path(sys.argv[0]).name == "dasgd":
        script = Path(sys.argv[0])
    if not script.is_file():
        return f"{shlex.quote(sys.executable)} -m dasgd"
    found = shutil.which("dasgd")
    if found and script.samefile(found):
        return "dasgd"
    return shlex.quote(
        min(os.path.join(".", os.path.relpath(script)), str(script.absolute()), key=len)
    )
