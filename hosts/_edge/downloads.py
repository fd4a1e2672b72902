"""MDP at a box: hits are answered, and duplicate misses wait behind one request.

The paper forwards every miss and leaves holding them to future work. The box keeps no timer: a
device repeats a lost request, and that sends the miss upstream again.
"""

from dataclasses import dataclass, field

from fedswitch._wire import edge
from fedswitch._wire.packets import Packet
from fedswitch._wire.sizes import MODEL_PIECE_BYTES
from fedswitch.hosts._edge.gate import Peer
from fedswitch.hosts._edge.relay import Relay

_MISS_CHARGE, _WAITER_CHARGE = 640, 256


@dataclass(slots=True)
class _Miss:
    tries: int = 0
    waiters: dict[Peer, tuple[int, int, int]] = field(default_factory=dict)
    """Each one's seat and token, and the try that it waits for."""

    @property
    def charge(self) -> int:
        return _MISS_CHARGE + _WAITER_CHARGE * len(self.waiters)


class Downloads:
    def __init__(self, relay: Relay, job: int) -> None:
        self._relay = relay
        self._job = job
        self._misses: dict[int, _Miss] = {}

    def on_request(self, packet: Packet, peer: Peer, now: float) -> None:
        relay, seat, token = self._relay, packet.epoch, packet.token
        relay.peers[seat] = peer
        forwarded = []
        for index in edge.unpack_pieces(packet.payload):
            if (size := self._size(index)) <= 0:
                continue
            if piece := relay.cache.get(self._job, index, size, now):
                relay.counts.hits += 1
                relay.down.send_piece(peer, index, seat, token, piece)
            elif self._hold(index, peer, seat, token, now):
                relay.counts.held += 1
            else:
                relay.counts.misses += 1
                forwarded.append(index)
        relay.up.request(forwarded, seat, token)

    def on_piece(self, packet: Packet, now: float) -> None:
        relay, index, piece = self._relay, packet.chunk, packet.payload
        if len(piece) != self._size(index):
            return
        waiters = {}
        if miss := self._misses.pop(index, None):
            relay.memory.give_back(miss.charge)
            waiters = miss.waiters
            if not self._misses:
                self._misses.clear()  # Only this frees the table.
        if asker := relay.peers.get(packet.epoch):
            waiters.setdefault(asker, (packet.epoch, packet.token, 0))
        for peer, (seat, token, _) in waiters.items():
            relay.down.send_piece(peer, index, seat, token, piece)
        relay.cache.put(self._job, index, piece, now)

    def close(self) -> None:
        self._relay.memory.give_back(sum(miss.charge for miss in self._misses.values()))

    def _size(self, index: int) -> int:
        return min(MODEL_PIECE_BYTES, self._relay.facts.model_bytes - index * MODEL_PIECE_BYTES)

    def _hold(self, index: int, peer: Peer, seat: int, token: int, now: float) -> bool:
        """Remember the request if there is room. Returns whether another one upstream serves it."""
        miss = self._misses.get(index)
        earlier = miss.waiters.get(peer) if miss else None
        charge = _WAITER_CHARGE + (0 if miss else _MISS_CHARGE)
        if not earlier and not self._relay.cache.take(charge, unused_since=now):
            return False
        is_held = miss is not None and (not earlier or earlier[2] < miss.tries)
        miss = miss or self._misses.setdefault(index, _Miss())
        miss.tries += not is_held
        miss.waiters[peer] = (seat, token, miss.tries)
        return is_held
