"""What a run spends: time, gradients and bytes, counted along its trace."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from dasgd.optim.kernels.jit import Array, kernel
from dasgd.optim.kernels.rows import APPLIED, DISCARDED, NON_FINITE

COSTS = ("time", "gradients", "bytes")
_NO_COUNTERS = np.empty(0, np.int64)


@kernel
def _count(
    rows: Array, n: Array, order: Array, time_at: Array, gradients_at: Array, bytes_at: Array,
    gradients: int, sizes: int,
) -> tuple[int, int]:  # fmt: skip
    """Go on with the two sums, and note the costs at the counters n. `order` sorts those."""
    k = 0
    for row in rows:
        outcome = row["outcome"]
        if outcome <= DISCARDED or outcome == NON_FINITE:
            gradients += max(row["gradients"], 1)
        sizes += row["bytes"]
        while outcome == APPLIED and k < n.size and n[order[k]] <= row["n"] + 1:
            at = order[k]
            if n[at] == row["n"] + 1:
                time_at[at], gradients_at[at], bytes_at[at] = row["time"], gradients, sizes
            k += 1
    return gradients, sizes


class Costs:
    """`at` has the columns of COSTS at each of the counters `n`, and `total` the sums so far."""

    def __init__(self, n: Array = _NO_COUNTERS) -> None:
        self.at = {name: np.zeros(len(n), float if name == "time" else np.int64) for name in COSTS}
        self.total: dict[str, Any] = {"seconds": 0.0, "gradients": 0, "bytes": 0}
        self._n, self._order = np.array(n, np.int64), np.argsort(n)

    @classmethod
    def of(cls, chunks: Iterable[Array], n: Array = _NO_COUNTERS) -> Self:
        costs = cls(n)
        for rows in chunks:
            costs.add(rows)
        return costs

    def add(self, rows: Array) -> None:
        """The next rows of the trace. A request that arrived with no count cost one gradient."""
        if not len(rows):
            return
        gradients, sizes = _count(
            np.require(rows, None, ["C", "W"]), self._n, self._order, *self.at.values(),
            self.total["gradients"], self.total["bytes"],
        )  # fmt: skip
        self.total = {"seconds": float(rows["time"][-1]), "gradients": gradients, "bytes": sizes}
