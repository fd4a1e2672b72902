"""What must hold after a round, checked against the clients' own updates."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fedswitch._wire.packets import Packet, seats_in
from fedswitch._wire.sizes import LANES
from fedswitch.hosts._round import RoundResult, Update


class Violation(Exception):
    """The product broke a promise."""


def check_result(
    result: RoundResult, updates: Mapping[str, Update], spans: Sequence[slice] = ()
) -> None:
    """Each chunk is the sum of the contributors that it names, bit for bit and as a mean.

    `spans` are the chunks' values, if the mode does not cut them at every 320th.
    """
    lanes = _lanes(result, updates)
    for chunk, names in enumerate(result.chunk_contributors):
        if not names or not names <= updates.keys():
            raise Violation(f"chunk {chunk} names {sorted(names)}, who were not all in the round")
        if lanes and not np.array_equal(result.sums[chunk], sum(lanes[n][chunk] for n in names)):
            raise Violation(f"chunk {chunk} is not the sum of {sorted(names)}")
        span = spans[chunk] if spans else slice(chunk * LANES, (chunk + 1) * LANES)
        exact = mean_of([updates[name] for name in sorted(names)], span)
        error = np.abs(result.mean[span] - exact).max()
        if not error <= result.error_bound:
            raise Violation(f"chunk {chunk} is off by {error}, past {result.error_bound}")


def mean_of(updates: Sequence[Update], span: slice) -> np.ndarray:
    total = sum(update.weight * update.values[span].astype(np.float64) for update in updates)
    return np.asarray(total / sum(update.weight for update in updates))


def check_packets(
    packets: Iterable[Packet],
    result: RoundResult,
    updates: Mapping[str, Update],
    seated: Sequence[str],
) -> None:
    """The switches' invariant itself. The check word would hide a breach from `check_result`."""
    lanes = _lanes(result, updates)
    for packet in packets:
        names = [seated[seat] for seat in seats_in(packet.clients)]
        expected = sum(lanes[name][packet.chunk] for name in names)
        if not np.array_equal(np.frombuffer(packet.payload, ">u4"), expected):
            raise Violation(f"a packet of chunk {packet.chunk} is not the sum of its set, {names}")


def _lanes(result: RoundResult, updates: Mapping[str, Update]) -> dict[str, np.ndarray]:
    if not (quantiser := result.quantiser):
        return {}
    chunks = quantiser.layout.chunk_count
    return {
        name: quantiser.encode(update.values, update.weight, 0, chunks).astype(np.int64)
        for name, update in updates.items()
        if name in result.response_seconds
    }
