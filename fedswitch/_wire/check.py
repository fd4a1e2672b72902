"""The check word, which switches add like a lane and the server verifies.

    check = Σ aᵢ·laneᵢ + Σ over contributors c of (b_c + H)   (mod 2^64)

aᵢ and b_c are fixed odd constants. H hashes the round, its scales and the chunk number, so a
payload under the wrong tag fails too. It catches accidents, not forgery.
"""

import hashlib
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fedswitch._wire.control_pb2 import Announce
from fedswitch._wire.packets import RoundId, seats_in
from fedswitch._wire.sizes import LANES, MAX_CLIENTS

_MODULUS = 1 << 64


def _random_words(seed: bytes, count: int) -> NDArray[np.uint64]:
    return np.frombuffer(hashlib.shake_128(seed).digest(8 * count), ">u8").astype(np.uint64)


_LANE_FACTORS = _random_words(b"fedswitch lanes", LANES) | np.uint64(1)
_SEAT_TERMS: list[int] = (_random_words(b"fedswitch seats", MAX_CLIENTS) | np.uint64(1)).tolist()


@lru_cache(maxsize=4096)
def _seat_terms(clients: int) -> int:
    return sum(_SEAT_TERMS[seat] for seat in seats_in(clients)) % _MODULUS


class CheckWords:
    """The check words of one round."""

    def __init__(self, round_id: RoundId, scales: Announce, chunk_count: int) -> None:
        numbers = (*round_id, scales.client_count, scales.exponents.top)
        seed = b"%d %d %d %d %d " % numbers + scales.exponents.below
        self._chunk_hashes = _random_words(seed, chunk_count)

    def of_client(self, seat: int, first: int, lanes: NDArray[np.uint32]) -> NDArray[np.uint64]:
        """For one client's consecutive chunks, a row of `lanes` each."""
        hashes = self._chunk_hashes[first : first + len(lanes)]
        words: NDArray[np.uint64] = lanes @ _LANE_FACTORS + hashes + np.uint64(_SEAT_TERMS[seat])
        return words

    def of_sum(self, clients: int, chunk: int, lanes: NDArray[np.uint32]) -> int:
        hashes = clients.bit_count() * int(self._chunk_hashes[chunk])
        return (int(lanes @ _LANE_FACTORS) + hashes + _seat_terms(clients)) % _MODULUS
