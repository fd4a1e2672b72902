"""What a sender has in flight: the AIMD window and the loss detection of both MDP and MUP.

The paper (IV-A) calls a packet lost once three later ones are answered. Two things are added. A
timer finds the loss of the last packets. And since a cache's hits overtake its misses, a packet
must also be older than those that were lately answered out of order.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Iterator
from itertools import islice

from fedswitch._wire.edge import BATCH

LATER_REPLIES = 3
FIRST_WINDOW, LEAST_WINDOW, LARGEST_WINDOW = 16, 4, 1024
_FIRST_TIMEOUT_SECONDS = 0.5
_TIMEOUT_SLACK_SECONDS = 0.02
_LONGEST_BACKOFF_SECONDS = 0.5
# The control channel shares the queues, so the window stops growing once they hold this much.
_LONGEST_QUEUE_SECONDS = 0.25
_LATENESS_FADES = 0.999


def token_at(now: float) -> int:
    """The time in microseconds. An answer repeats it, which times even a repeated packet."""
    return int(now * 1e6) & 0xFFFFFFFF


class Flight:
    """Packets are known by a number of the sender's choice."""

    def __init__(self) -> None:
        self.window = float(FIRST_WINDOW)
        self.rtt = 0.0
        self.stalled = False
        """Whether the timer has run out, and nothing was answered since."""
        self.deadline = math.inf
        self._threshold = math.inf
        self._deviation = self._lateness = self._backoff = 0.0
        self._least_rtt = math.inf
        self._quiet_since = 0.0
        # In the order of sending, each with its serial number and time.
        self._sent: OrderedDict[int, tuple[int, float]] = OrderedDict()
        self._lost: OrderedDict[int, None] = OrderedDict()
        self._serial = self._cut_at_serial = 0
        self._latest_answered = deque([0] * LATER_REPLIES, LATER_REPLIES)

    def __len__(self) -> int:
        """How many packets have had no answer yet."""
        return len(self._sent) + len(self._lost)

    @property
    def is_full(self) -> bool:
        """Whether the window has no room for a worthwhile batch."""
        return self.window - len(self._sent) < max(1, min(BATCH, self.window // 4))

    def answer(self, key: int, token: int, now: float) -> bool:
        """Returns whether this packet was still waiting for an answer."""
        rtt = ((token_at(now) - token) & 0xFFFFFFFF) / 1e6
        if sent := self._sent.pop(key, None):
            in_order = sent[0] > self._latest_answered[-1] and token == token_at(sent[1])
            if in_order:
                self._latest_answered.append(sent[0])
        elif key in self._lost:
            del self._lost[key]
            in_order = False
        else:
            return False
        self._lateness = self._lateness * _LATENESS_FADES if in_order else max(self._lateness, rtt)
        self._deviation += (abs(rtt - self.rtt) - self._deviation) / 8
        self.rtt += (rtt - self.rtt) / 8 if self.rtt else rtt
        self._least_rtt = min(self._least_rtt, rtt)
        self._quiet_since, self._backoff, self.stalled = now, 0.0, False
        if rtt < 2 * self._least_rtt + _LONGEST_QUEUE_SECONDS:
            growth = 1 if self.window < self._threshold else 1 / self.window
            self.window = min(self.window + growth, LARGEST_WINDOW)
        return True

    def due(self, now: float, fresh: Iterator[int]) -> list[int]:
        """What to send now: lost packets first, then some of `fresh`. Sets `deadline`."""
        overtaken_at = self._find_overtaken(now)
        if not self._sent:
            self._quiet_since = now
        elif now >= self._quiet_since + self._timeout():
            self._time_out(now)
        keys: list[int] = []
        if self._lost or not self.is_full:
            room = max(int(self.window) - len(self._sent), 0)
            keys = [self._lost.popitem(last=False)[0] for _ in range(min(room, len(self._lost)))]
            keys += islice(fresh, room - len(keys))
            for key in keys:
                self._serial += 1
                self._sent[key] = (self._serial, now)
        timer = self._quiet_since + self._timeout() if self._sent else math.inf
        self.deadline = min(overtaken_at, timer)
        return keys

    def _timeout(self) -> float:
        if not self.rtt:
            return _FIRST_TIMEOUT_SECONDS
        expected = max(1.5 * self.rtt + 4 * self._deviation, 1.25 * self._lateness)
        return max(expected + _TIMEOUT_SLACK_SECONDS, self._backoff)

    def _find_overtaken(self, now: float) -> float:
        """Returns when the next overtaken packet will be old enough to count as lost."""
        while self._sent:
            key, (serial, sent_at) = next(iter(self._sent.items()))
            if serial >= self._latest_answered[0]:
                break
            if now < (lost_at := sent_at + 1.25 * self._lateness):
                return lost_at
            del self._sent[key]
            self._lost[key] = None
            # One cut for each window, however many of its packets were lost.
            if serial > self._cut_at_serial:
                self._halve()
        return math.inf

    def _time_out(self, now: float) -> None:
        if not self.stalled:
            self._halve()
        self.window, self.stalled = LEAST_WINDOW, True
        self._backoff = min(2 * self._timeout(), _LONGEST_BACKOFF_SECONDS)
        self._quiet_since = now
        self._lost.update(dict.fromkeys(self._sent))
        self._sent.clear()

    def _halve(self) -> None:
        self.window = self._threshold = max(self.window / 2, LEAST_WINDOW)
        self._cut_at_serial = self._serial
