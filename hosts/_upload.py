"""The server's side of an upload: it grants chunks, verifies and merges sums, and repairs."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from itertools import islice

import numpy as np

from fedswitch._wire.check import CheckWords
from fedswitch._wire.packets import Kind, Packet, RoundId, seats_in, set_of
from fedswitch._wire.sizes import FLAG_AROUND, LANES, SLOTS_PER_JOB
from fedswitch.hosts._window import BURST, INSISTENT_COPIES, Window

_GRANT_REPEAT_SECONDS = 0.01
# After this many failed checks a chunk is too likely to be corrupted as one large sum.
_MAX_ATTEMPTS = 3
# Each client that goes around the registers costs the server's link a packet.
_AROUND_CLIENTS = 64
_AROUND_CHUNKS = 8
_INSIST_AFTER_TIMEOUTS = 8
# The timer may still reflect an earlier round's queue, and leave few tries before the timeout.
_STALLED_TIMER_SECONDS = 1.0


@dataclass
class _OpenChunk:
    asked_at: float
    requests: int = 0
    attempt: int = 0
    packets: int = 0
    asked_around: int = 0


class Upload:
    def __init__(
        self,
        round_id: RoundId,
        chunk_count: int,
        members: int,
        checks: CheckWords,
        window: Window,
        timeout_seconds: float,
        now: float,
    ) -> None:
        self.sums = np.zeros((chunk_count, LANES), np.uint32)
        self.held = [0] * chunk_count
        """For each chunk, the set whose sum is in `sums`."""
        self.progress_at = now
        self.repairs = 0
        self.deadline = now
        self._round_id = round_id
        self._members = self._live = members
        self._checks = checks
        self._window = window
        self._timeout_seconds = timeout_seconds
        # A lost packet for each of n clients takes about log n requests to repair.
        self._requests_before_around = 6 + 2 * members.bit_count().bit_length()
        # Packets that reach the server for one chunk. Assume no aggregation until one finishes.
        self._fan_in = max(1.0, members.bit_count() / 2)
        # None at first, so each round measures the path afresh: it may have become longer.
        self._epoch: int | None = None
        self._finished_below = self._limit = self._newest_clean = 0
        # Both are in the order asked, so only their heads can be overdue.
        self._fresh: OrderedDict[int, _OpenChunk] = OrderedDict()
        self._repairing: OrderedDict[int, _OpenChunk] = OrderedDict()
        self._around: set[int] = set()
        self._next_grant_at = self._repeat_at = now
        self._repeat_seconds = _GRANT_REPEAT_SECONDS

    @property
    def finished(self) -> bool:
        return self._finished_below == len(self.held)

    def awaited(self) -> tuple[int, str]:
        """The clients that the oldest unfinished chunk waits for, and words to say so."""
        chunk = self._finished_below
        state = self._repairing.get(chunk)
        asked = state.asked_around if state else 0
        clients = self._missing(chunk) & asked or self._missing(chunk)
        return clients, f"did not deliver chunk {chunk} of {len(self.held)}"

    def drop(self, clients: int, now: float) -> None:
        """Go on without these clients. They stay in the chunks that they delivered."""
        self._live &= ~clients
        self.progress_at = self._repeat_at = now
        for chunk in [*self._fresh, *self._repairing]:
            if self._missing(chunk):
                self._ask_at_once(chunk)
            else:
                self._finish(chunk)

    def receive(self, packet: Packet, now: float) -> None:
        chunk, clients = packet.chunk, packet.clients
        state = self._fresh.get(chunk) or self._repairing.get(chunk)
        if state is None:
            return
        lanes = np.frombuffer(packet.payload, ">u4")
        if clients & ~self._members or packet.check != self._checks.of_sum(clients, chunk, lanes):
            # The slot that it came from is spoilt, and only a higher attempt empties it.
            if packet.attempt == state.attempt < _MAX_ATTEMPTS:
                state.attempt += 1
                self._ask_at_once(chunk)
            return

        held = self.held[chunk]
        if not clients & ~held:
            return
        if clients & held == held:
            self.sums[chunk] = lanes
        elif not clients & held:
            self.sums[chunk] += lanes
        else:
            return
        self.held[chunk] = held | clients
        self.progress_at = now
        state.packets += 1
        if packet.epoch != self._epoch:
            self._epoch = packet.epoch
            self._window.forget_route()

        if not self._missing(chunk):
            clean = chunk in self._fresh
            if clean:
                self._newest_clean = max(self._newest_clean, chunk)
            self._fan_in += (state.packets - self._fan_in) / 2
            self._window.deliver(1, packet.token, now, from_all=clean)
            self._finish(chunk)
        elif state.asked_around and not state.asked_around & self._missing(chunk):
            self._ask_at_once(chunk)

    def poll(self, now: float) -> list[Packet]:
        """The packets that are due. Sets `deadline` to when more will be."""
        self.deadline = math.inf
        repairs = self._repair(now)
        insist_at = self.progress_at + _INSIST_AFTER_TIMEOUTS * self._window.timeout(0)
        if now > insist_at or self._stalled(now - self.progress_at):
            oldest = [request for request in repairs if request.chunk == self._finished_below]
            repairs += oldest * (INSISTENT_COPIES - 1)
        # The grant goes first: it is what tells a restarted switch the round.
        return self._grant(now, repeat=bool(repairs)) + repairs

    def _stalled(self, silent_seconds: float) -> bool:
        return silent_seconds > self._timeout_seconds / 4

    def _missing(self, chunk: int) -> int:
        return self._live & ~self.held[chunk]

    def _finish(self, chunk: int) -> None:
        if self._fresh.pop(chunk, None) is None:
            del self._repairing[chunk]
        self._around.discard(chunk)
        while self._finished_below < self._limit and not self._missing(self._finished_below):
            self._finished_below += 1

    def _ask_at_once(self, chunk: int) -> None:
        if chunk in self._fresh:
            self._repairing[chunk] = self._fresh.pop(chunk)
        self._repairing[chunk].asked_at = -math.inf
        self._repairing.move_to_end(chunk, last=False)

    def _grant(self, now: float, *, repeat: bool) -> list[Packet]:
        # A job that starts behind another's queue takes that queue for distance. On a short path
        # its error stays below three bursts, so both jobs get the same window.
        burst = BURST / self._fan_in
        size = max(2, int(3 * burst), self._window.size(max(1, int(burst)), doubt=int(burst)))
        # Chunk k + slots shares chunk k's slot, so it waits until k is finished.
        ungranted = min(len(self.held), self._finished_below + SLOTS_PER_JOB) - self._limit
        room = min(size - len(self._fresh), 4 * size - len(self._fresh) - len(self._repairing))
        # Where switches don't sum, each chunk is several packets on the server's port.
        most = min(BURST, max(1, int(1.5 * burst)))
        step = min(room, ungranted, most)
        # A grant wakes every client, so the window opens by whole steps where it can.
        if step >= max(1, min(most, size // 2, ungranted)):
            if now >= self._next_grant_at:
                for chunk in range(self._limit, self._limit + step):
                    self._fresh[chunk] = _OpenChunk(now)
                self._limit += step
                self._next_grant_at = now + self._window.pause_after(step)
                self._repeat_at = now
                self._repeat_seconds = max(_GRANT_REPEAT_SECONDS, self._window.smoothed_rtt / 2)
            self.deadline = min(self.deadline, self._next_grant_at)

        due = now >= self._repeat_at
        if due:
            # Unanswered grants are repeated ever more rarely, in case one was lost.
            self._repeat_seconds *= 2
            self._repeat_at = now + self._repeat_seconds
        self.deadline = min(self.deadline, self._repeat_at)
        if due or repeat:
            return [self._order(Kind.GRANT, self._finished_below, self._live, now)]
        return []

    def _repair(self, now: float) -> list[Packet]:
        silent_seconds = now - self.progress_at
        timeout = self._window.timeout(silent_seconds)
        if self._stalled(silent_seconds):
            timeout = min(timeout, _STALLED_TIMER_SECONDS)
        # Clients send in order, so a later chunk that finished unaided shows a loss early.
        overtaken = min(timeout, 1.125 * self._window.smoothed_rtt)
        requests: list[Packet] = []
        for queue in (self._fresh, self._repairing):
            while queue:
                chunk, state = next(iter(queue.items()))
                early = queue is self._fresh and chunk < self._newest_clean
                due_at = state.asked_at + (overtaken if early else timeout)
                if len(requests) == BURST:
                    due_at = max(due_at, now + _GRANT_REPEAT_SECONDS)
                if due_at > now:
                    self.deadline = min(self.deadline, due_at)
                    break
                del queue[chunk]
                self._repairing[chunk] = state
                requests.append(self._request(chunk, state, silent_seconds, now))
        return requests

    def _request(self, chunk: int, state: _OpenChunk, silent_seconds: float, now: float) -> Packet:
        state.asked_at = now
        state.requests += 1
        self.repairs += 1
        wanted, flags = self._missing(chunk), 0
        # Going around is also the only way to see who is silent behind an aggregator.
        stuck = (
            state.requests > self._requests_before_around
            or state.attempt == _MAX_ATTEMPTS
            or self._stalled(silent_seconds)
        )
        if stuck and (len(self._around) < _AROUND_CHUNKS or chunk == self._finished_below):
            self._around.add(chunk)
        if chunk in self._around:
            wanted = state.asked_around = set_of(islice(seats_in(wanted), _AROUND_CLIENTS))
            flags = FLAG_AROUND
        request = self._order(Kind.REPAIR, chunk, wanted, now)
        return request._replace(attempt=state.attempt, flags=flags)

    def _order(self, kind: Kind, chunk: int, clients: int, now: float) -> Packet:
        token = self._window.stamp(now)
        return Packet(kind, self._round_id, chunk, token=token, clients=clients, limit=self._limit)
