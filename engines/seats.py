"""Each worker's timing, from its group in the config."""

from collections.abc import Callable, Iterator

from ..protocol.messages import Seat
from ..spec.config import Config


def seating(config: Config) -> Callable[[int, int], Seat]:
    """(worker, index of its group) -> its seat. Profiles are read at once, and only once."""
    member, firsts = config.drawn_as("timings"), [numbers.start for numbers in config.numbers]
    profiles = {}
    for index, group in enumerate(config.workers):
        if group.profile:
            from ..records.profiles import read_profile

            times = read_profile(group.profile, group.count, f"workers[{index}].profile")
            profiles[index] = [one.astype("<f8").tobytes() for one in times]

    def seat(worker: int, index: int) -> Seat:
        rows, slowdown = profiles.get(index), config.workers[index].slowdown
        times = rows[(worker - firsts[index]) % len(rows)] if rows else None
        return Seat(worker=worker, slowdown=slowdown, times=times, member=member)

    return seat


def all_seats(config: Config) -> Iterator[tuple[Seat, int]]:
    """Every configured worker's seat, with the index of its group."""
    seat = seating(config)
    for index, numbers in enumerate(config.numbers):
        for worker in numbers:
            yield seat(worker, index), index
