"""The cluster engine (Algorithm 1): a master, and worker processes here or on other machines."""

import contextlib
import math
import shlex
import time
from collections.abc import Iterator
from typing import NamedTuple

from dasgd.engines.launch.launcher import Launcher, private_folder
from dasgd.engines.launch.ssh import Hosts, Remote
from dasgd.master.coordinator import Coordinator
from dasgd.master.roster import Roster
from dasgd.master.server import Server
from dasgd.master.session import MasterSession
from dasgd.protocol import sockets
from dasgd.protocol.addresses import endpoint
from dasgd.protocol.join import JOIN_FILE, Keys, Ticket
from dasgd.protocol.messages import Offer
from dasgd.protocol.offers import Recipe, make_offer
from dasgd.protocol.wire import Layouts, Wire, master_wire
from dasgd.worker.process import Address, Workers, divide

from .journal import Journal
from .resources import backlog_peak, cores, process_count
from .supervisor import Started, Supervisor
from .timings import timing_of

_SLOWEST_LINK = 1e4  # bytes a second, in the wait for workers to hear that the run has ended


class Network(NamedTuple):
    """How workers on other machines reach the master. Without `hosts`, users start them."""

    keys: Keys
    hosts: Hosts | None = None

    @property
    def endpoint(self) -> str:
        return endpoint(self.keys.bind, self.keys.advertise)


def run(
    journal: Journal, network: Network | None = None, coordinator: Coordinator | None = None
) -> None:
    config, manifest, program = journal.config, journal.writer.manifest, journal.model.program
    offer, wire = make_offer(config, program, manifest.id), master_wire(*Layouts.of(program))
    roster = Roster(config, timing_of(config, program), manifest.workers)
    with _remote(journal, wire, network) if network else _local(journal, wire, offer) as started:
        with _published(journal, wire, network), journal.coordinated(coordinator) as learner:
            session = MasterSession(
                offer, roster, learner, program, config.cluster.grace, wire.send
            )
            # Cores are idle at times only if gradients are quick, and workers are few.
            server = Server(wire, session, few=2 * cores() if program.objective.cheap else 0)
            supervisor = Supervisor(journal, session, started, local=network is None)
            try:
                server.gather(supervisor.may_begin)
                if not journal.interrupted:
                    server.serve(config.seconds or math.inf, supervisor.may_go_on)
            finally:
                journal.facts["dropped"] = dict(session.dropped)
        if (
            network and not network.hosts and not journal.interrupted
        ):  # else they end with the master
            _dismiss(journal, server, wire, len(roster.host_of))
        elif not journal.interrupted:
            session.dismiss()


def _dismiss(journal: Journal, server: Server, wire: Wire, workers: int) -> None:
    """On a slow link, the message that stops a worker waits behind its iterate."""
    began = time.monotonic()
    limit = min(journal.config.cluster.patience, 1 + workers * wire.sends.nbytes / _SLOWEST_LINK)

    def after(seconds: float) -> bool:
        return journal.stop.is_set() or time.monotonic() - began > seconds

    if not server.dismiss(lambda: after(min(limit, 2.0))) and not after(limit):
        journal.observer.say(f"waiting up to {limit:.0f} s for workers to stop; Ctrl-C skips this")
        server.dismiss(lambda: after(limit))


def _queue_length(journal: Journal, hosted: int) -> int:
    """Enough for all that one process can be asked at once, while a stopped one costs little."""
    spare = max(16, min(1000, 2**28 // journal.state.x.nbytes))
    return 2 * hosted + backlog_peak(journal.config).requests + spare


@contextlib.contextmanager
def _local(journal: Journal, wire: Wire, offer: Offer) -> Iterator[Started | None]:
    config = journal.config
    shares = divide(config.worker_count, process_count(config))
    with private_folder() as folder:
        queued = _queue_length(journal, len(shares[0]))
        with sockets.listening(wire, f"ipc://{folder}/master", None, queued) as bound:
            address = Address(Ticket(address=bound))
            workers = Workers(address, offer, Recipe.of(config), shares, math.inf, numbered=True)
            with contextlib.closing(Launcher(workers, len(shares), folder)) as launcher:
                yield launcher


@contextlib.contextmanager
def _remote(journal: Journal, wire: Wire, network: Network) -> Iterator[Started | None]:
    queued = _queue_length(journal, journal.config.worker_count)
    with sockets.listening(wire, network.endpoint, network.keys, queued):
        if network.hosts is None:
            yield None
            return
        ticket = _bound(network.keys, wire).ticket(journal.writer.manifest.id)
        with contextlib.closing(Remote(network.hosts, ticket, journal.config)) as remote:
            yield remote


def _bound(keys: Keys, wire: Wire) -> Keys:
    return keys.model_copy(update={"bind": wire.socket.last_endpoint.decode()})  # type: ignore[union-attr]


@contextlib.contextmanager
def _published(journal: Journal, wire: Wire, network: Network | None) -> Iterator[None]:
    """The join file exists while workers are wanted. Those that have read it remember it."""
    if network is None or network.hosts:
        yield
        return
    run_id, join_file = journal.writer.manifest.id, journal.writer.folder / JOIN_FILE
    keys = _bound(network.keys, wire)
    keys.save(run_id)
    failed, ticket = True, keys.ticket(run_id)
    try:
        ticket.write(join_file)
        private = Recipe.of(journal.config).private
        own = ", adding --config and your copy of the config" if private else ""
        journal.observer.say(
            f"Listening on {ticket.address}. Copy {join_file} to each worker's machine, keeping "
            f"it private, and run this there{own}:\n  dasgd worker {shlex.quote(str(join_file))}"
        )
        yield
        failed = False
    finally:
        join_file.unlink(missing_ok=True)
        if not (journal.interrupted or failed and journal.began):  # else `resume` needs them
            Keys.path(run_id).unlink(missing_ok=True)
