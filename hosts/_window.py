"""Sizes a window from delivery rate and delay. Loss does not shrink it.

At 1% loss a link a fifth of all chunks need repair, so a window that halves on loss never opens.
"""

import math
from collections import OrderedDict
from typing import NamedTuple

# BMv2 queues 64 packets a port, so nothing is released in greater bursts than this.
BURST = 32
# Of a packet that keeps being lost. At 20% loss on each of eight links, one in 35 is answered.
INSISTENT_COPIES = 16
_FIRST_TIMEOUT_SECONDS = 0.5
_TIMEOUT_SLACK_SECONDS = 0.02
_LONGEST_BACKOFF_SECONDS = 0.5
_TOKENS_KEPT = 4096
# Odd, so that tokens are distinct and a flipped bit does not give another recent one.
_TOKEN_FACTOR = 0x9E3779B1


class _Stamp(NamedTuple):
    sent_at: float
    delivered: int


class Window:
    """Outlives a round, so that the next one starts with the delay known."""

    def __init__(self) -> None:
        self.smoothed_rtt = 0.0
        self._rtt_deviation = 0.0
        self._least_rtt = math.inf
        self._delivered = 0
        self._rates = [0.0, 0.0]
        self._rates_turn_at = 0.0
        self._serial = 0
        self._stamps: OrderedDict[int, _Stamp] = OrderedDict()

    def stamp(self, now: float) -> int:
        """A token for a request. Answers echo it, so a repeated request still times exactly."""
        self._serial += 1
        token = self._serial * _TOKEN_FACTOR % 2**32
        self._stamps[token] = _Stamp(now, self._delivered)
        if len(self._stamps) > _TOKENS_KEPT:
            self._stamps.popitem(last=False)
        return token

    def deliver(self, count: int, token: int, now: float, *, from_all: bool) -> None:
        """`count` more units arrived in answer to `token`.

        Only an answer `from_all` clients shows the delay of the farthest one.
        """
        self._delivered += count
        stamp = self._stamps.get(token)
        if stamp is None or now <= stamp.sent_at:
            return
        rtt = now - stamp.sent_at
        if from_all:
            self._least_rtt = min(self._least_rtt, rtt)
        if not self.smoothed_rtt:
            self.smoothed_rtt, self._rtt_deviation = rtt, rtt / 2
        elif from_all or rtt > self.smoothed_rtt or self._least_rtt == math.inf:
            self._rtt_deviation += (abs(rtt - self.smoothed_rtt) - self._rtt_deviation) / 16
            self.smoothed_rtt += (rtt - self.smoothed_rtt) / 16
        if now >= self._rates_turn_at:
            self._rates = [0.0, self._rates[0]]
            self._rates_turn_at = now + 4 * self.smoothed_rtt
        self._rates[0] = max(self._rates[0], (self._delivered - stamp.delivered) / rtt)

    def forget_route(self) -> None:
        self._least_rtt = math.inf

    def size(self, headroom: int, doubt: int = 0) -> int:
        """What keeps the path full: it grows fast until a queue shows in the delay.

        Where one shows, the least delay may have held a queue too. Up to `doubt` units of it are
        not taken for distance.
        """
        base_rtt, rate = min(self._least_rtt, self.smoothed_rtt), max(self._rates)
        if self.smoothed_rtt < 1.25 * base_rtt:
            return int(2.5 * rate * base_rtt) + headroom
        doubted = min(doubt, rate * (self.smoothed_rtt - base_rtt))
        return int(1.25 * max(0, rate * base_rtt - doubted)) + headroom

    def pause_after(self, count: int) -> float:
        """Spreads a large window over the round trip."""
        rate = max(self._rates)
        return min(count / (3 * rate), self.smoothed_rtt / 4) if rate else 0.0

    def timeout(self, silent_seconds: float) -> float:
        """How long an answer may take. It backs off while nothing at all is heard."""
        if not self.smoothed_rtt:
            return _FIRST_TIMEOUT_SECONDS
        spread = max(4 * self._rtt_deviation, self.smoothed_rtt / 2)
        backoff = min(silent_seconds / 2, _LONGEST_BACKOFF_SECONDS)
        return max(self.smoothed_rtt + spread + _TIMEOUT_SLACK_SECONDS, backoff)
