"""Carrying out a plan's arrivals. Every run, replay, sweep's cell and member goes through here."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import cast

from numba.extending import is_jitted

from dasgd.engines.background import Background
from dasgd.engines.evaluating import Point, Reading, evaluate
from dasgd.engines.journal import Journal
from dasgd.engines.observer import Observer
from dasgd.engines.readings import Readings
from dasgd.engines.resources import cores
from dasgd.engines.snapshots import Snapshots
from dasgd.errors import InputError, Interrupted, RunError
from dasgd.master.coordinator import Origin
from dasgd.records.costs import Costs
from dasgd.records.run import Run
from dasgd.records.summary import Summary
from dasgd.records.writer import Scratch, Writer, new_manifest

from .evaluation import settle_evaluation
from .plan import Plan


class Failures:
    """Lets a run be completed as far as it can be. The first failure is the one reported."""

    first: InputError | RunError | None = None

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        try:
            yield
        except (InputError, RunError) as error:
            self.first = self.first or error
        except OSError as error:
            self.first = self.first or RunError(f"the run could not be saved: {error}")


def open_journal(plan: Plan, writer: Writer, observer: Observer, stop: threading.Event) -> Journal:
    model = plan.setup.model
    config = settle_evaluation(plan.setup.config, model)
    if plan.resumed:
        state, origin = plan.resumed.state, plan.resumed.origin
    else:
        state, origin = model.initial(), Origin()
    readings = Readings(config, model, observer, plan.marks)
    return Journal(config, model, state, origin, writer, readings, observer, stop)


def conduct(plan: Plan, journal: Journal) -> Failures:
    """However the arrivals end, the trace and the readings are completed.

    A failure is raised only if there is nothing sound to record.
    """
    failures, readings, writer = Failures(), journal.readings, journal.writer
    journal.observer.begin(journal.config)
    readings.begin(journal.state, plan.resumed.readings if plan.resumed else ())
    with _deferring(plan, journal):
        with failures.kept():
            plan.arrivals.drive(journal)
            if readings.error:
                raise readings.error
        if failures.first and not journal.has_news:
            raise failures.first
        if journal.interrupted and plan.resumed and not journal.has_news:
            raise Interrupted()
        with failures.kept():
            journal.end()
        if failures.first and writer.trace.updates != journal.state.n:
            raise failures.first  # the disk failed: the folder stays as it would after a kill
        with failures.kept():
            if writer.saves:
                journal.save_readings()
            readings.finish(journal.state)
    return failures


def _deferring(plan: Plan, journal: Journal) -> contextlib.AbstractContextManager[object]:
    config, model = journal.config, journal.model
    if model.objective.cheap:
        return contextlib.nullcontext()
    evaluating = functools.partial(evaluate, config, model)
    if plan.arrivals.are_real(config):
        return _snapshots(plan, journal, evaluating)
    # Where a reading can stop the run, the counter at which it does must not depend on timing.
    may_stop = config.stop or type(journal.observer).reading is not Observer.reading
    threads = plan.jobs or cores()
    if may_stop or threads == 1 or not (journal.writer.saves and is_jitted(model.objective.value)):
        return contextlib.nullcontext()
    journal.readings.deferred = Background(evaluating, threads)
    return contextlib.closing(journal.readings.deferred)


@contextlib.contextmanager
def _snapshots(
    plan: Plan, journal: Journal, evaluating: Callable[[Point], Reading]
) -> Iterator[None]:
    """Keep costly readings out of the master's loop, where they would change the delays."""
    config = journal.config
    with contextlib.closing(Snapshots(journal.writer.folder, evaluating)) as snapshots:
        journal.readings.deferred = snapshots
        if config.evaluation.live and config.evaluation.readings != 0:
            urgent = bool(config.stop or journal.observer.listening or plan.tensorboard)
            snapshots.start(config, journal.state.x, urgent)
        yield
    if snapshots.failure:
        journal.note(
            f"Readings waited for the run's end: their process failed ({snapshots.failure})."
        )


def result(journal: Journal) -> Run:
    """The run so far, with no summary."""
    model, state, writer, readings = journal.model, journal.state, journal.writer, journal.readings
    return Run(
        folder=writer.folder if writer.saves else None,
        manifest=writer.manifest,
        config=journal.config,
        summary={},
        trace=writer.trace,
        readings=readings.array(),
        points={"start": model.start(model.member), "x": state.x.copy(), "average": state.average},
        scores=readings.scores(),
    )


def compute(plan: Plan, pause: Callable[[], None] = lambda: None) -> Run:
    """A simulated plan with no folder, as one of many. `pause` is called often, and may raise.

    The summary has only `status`, `updates`, and the `seconds`, `gradients` and `bytes` spent.
    """
    writer = Scratch(new_manifest(name="", config={}))
    journal = open_journal(plan, writer, Observer(), threading.Event())
    journal.pause = pause
    if failure := conduct(plan, journal).first:
        raise failure
    run = result(journal)
    run.summary = cast(Summary, Costs.of(run.trace.chunks()).total)
    run.summary["status"] = "diverged" if journal.diverged else "finished"
    run.summary["updates"] = journal.state.n
    return run
