"""Carrying out what a user's rule asks of workers. A call that can do nothing is refused."""

from collections.abc import Callable

from dasgd.errors import InputError
from dasgd.inputs.config import Config
from dasgd.optim.kernels.jit import unchecked
from dasgd.optim.methods.own import OwnRule
from dasgd.optim.methods.policy import STAY

from . import events
from .books import Books
from .requests import ask

Call = Callable[..., None]  # has an event happen


class Steering:
    def __init__(self, rule: OwnRule, config: Config, stateful: bool, resumed: bool) -> None:
        self.missed = 0  # calls about a worker that had left
        self.wanted = rule.steering  # the calls for the arrival at hand
        self._rule, self._config, self._stateful = rule, config, stateful
        # Those that the rule may think held. Leaving, a resume or a standstill also ends a hold.
        self._held = set(range(config.worker_count if resumed else 0))

    def load_kernels(self, books: Books) -> None:
        unchecked(events.record, books, 0, 0, 0.0, 0.0, 0.0)
        unchecked(events.release_all, books)
        for event in events.proceed, events.hold, events.release, events.restart, ask:
            unchecked(event, books, 0)
        unchecked(events.restart_older, books, 0)

    def carry_out(self, books: Books, call: Call, arriving: int) -> int:
        """The result is the orders with which the arrival proceeds."""
        orders = 0
        for action, argument in self._rule.steering:
            if self._config.backlog and action not in ("release", "release_all"):
                raise InputError("backlog: needs a method that does not steer its workers")
            if action == "stay":
                self._refuse_beside_dispatch("buffer(move=False)")
                orders |= STAY
            elif action == "hold":
                self._held.add(arriving)
                call(events.hold, arriving)
            elif action == "release_all":
                self._held.clear()
                call(events.release_all)
            elif action == "restart_older":
                call(events.restart_older, argument)
            elif not self._is_present(books, action, argument):
                self.missed += 1
            elif action == "release":
                self._release(books, call, argument)
            elif action == "restart":
                self._restart(books, call, argument, arriving)
            else:
                self._assign(books, call, argument)
                orders |= events.ASSIGNED
        if orders & STAY and (orders & events.ASSIGNED or books.workers[arriving]["held"]):
            raise InputError(
                "the method's buffer(move=False) asks the same worker again at once, so it "
                "cannot stand beside hold() or assign()"
            )
        return orders

    def _is_present(self, books: Books, action: str, worker: int) -> bool:
        known = 0 <= worker < len(books.workers)
        if not known or (worker >= self._config.worker_count and not books.workers[worker]["jobs"]):
            raise InputError(
                f"the method calls {action}({worker}), but the workers are numbered from 0 to "
                f"{self._config.worker_count - 1}"
            )
        return bool(books.workers[worker]["present"])

    def _release(self, books: Books, call: Call, worker: int) -> None:
        if worker not in self._held:
            raise InputError(
                f"the method calls release({worker}), but that worker is not held, so nothing "
                "would happen; to give it the next request, call assign"
            )
        self._held.remove(worker)
        if books.workers[worker]["held"]:
            call(events.release, worker)

    def _restart(self, books: Books, call: Call, worker: int, arriving: int) -> None:
        if books.workers[worker]["load"]:
            call(events.restart, worker)
        elif worker != arriving or books.workers[worker]["held"]:
            raise InputError(
                f"the method calls restart({worker}), but that worker has no request; to give it "
                "one, call release or assign"
            )

    def _assign(self, books: Books, call: Call, worker: int) -> None:
        self._refuse_beside_dispatch("assign")
        own, run = books.workers[worker], books.run[0]
        if own["held"]:
            raise InputError(f"the method calls assign({worker}), but that worker is held")
        if own["load"] and self._stateful:
            raise InputError(
                f"the method calls assign({worker}) while that worker is busy, but a worker that "
                "keeps state (error feedback, a local optimiser or job) takes one request at a time"
            )
        if run["pending"] + 2 * len(books.workers) + 8 > len(books.requests):
            raise InputError(
                f"the method has assigned {run['pending']:,} requests that are all still pending, "
                "which is the limit; each arrival should assign about one"
            )
        run["steered"] = 1
        call(ask, worker)

    def _refuse_beside_dispatch(self, what: str) -> None:
        method, count = self._config.method, self._config.worker_count
        if method.dispatching(count) != "same" or method.working(count) < count:
            raise InputError(f"the method's {what} cannot stand beside `dispatch` or `active`")
