"""Measures each link between two switches with probes. p4src/probing.p4 is the other half."""

import struct
from collections import defaultdict
from collections.abc import Collection

from fedswitch._wire.sizes import DEFINES
from fedswitch.topologies._network import Network

_ETHERNET = bytes.fromhex("020000000000" * 2) + DEFINES["ETHER_TYPE_PROBE"].to_bytes(2, "big")
# Port, leg, and microseconds in 48 bits.
_PROBE = struct.Struct(">HB6s")
# The least of a few leaves out most of the time spent in queues.
_PROBES_A_LINK = 3
# A link is down when this many slots in a row, and this long, bring no probe back.
_SILENT_SLOTS, _SILENT_SECONDS = 3, 1.0
# Smaller changes are the switches' own jitter, and must not move routes.
_NOISE_MS, _NOISE_SHARE = 1.0, 0.05


class Probes:
    def __init__(self, network: Network, switches: Collection[str], now: float) -> None:
        """Links that don't join two of `switches` keep the topology's delay."""
        self.delays_ms = [link.delay_ms for link in network.links]
        self._links = {
            (link.a, link.port_a): index
            for index, link in enumerate(network.links)
            if link.a in switches and link.b in switches
        }
        self._samples: dict[int, float] = {}
        self._heard = dict.fromkeys(self._links.values(), (0, now))
        self._slot = 0

    def frames(self) -> dict[str, list[bytes]]:
        """What to send to each switch in every slot."""
        frames: dict[str, list[bytes]] = defaultdict(list)
        for switch, port in self._links:
            frame = (_ETHERNET + _PROBE.pack(port, 0, b"")).ljust(60, b"\0")
            frames[switch] += [frame] * _PROBES_A_LINK
        return frames

    def receive(self, switch: str, frame: bytes) -> None:
        if frame.startswith(_ETHERNET) and len(frame) >= len(_ETHERNET) + _PROBE.size:
            port, _, round_trip = _PROBE.unpack_from(frame, len(_ETHERNET))
            if (index := self._links.get((switch, port))) is not None:
                delay_ms = int.from_bytes(round_trip, "big") / 2000
                self._samples[index] = min(delay_ms, self._samples.get(index, delay_ms))

    def end_slot(self, now: float) -> frozenset[int]:
        """Take this slot's answers into `delays_ms`. Returns the links that are down."""
        self._slot += 1
        samples, self._samples = self._samples, {}
        for index, delay_ms in samples.items():
            self._heard[index] = (self._slot, now)
            known = self.delays_ms[index]
            if abs(delay_ms - known) > max(_NOISE_MS, _NOISE_SHARE * known):
                self.delays_ms[index] = delay_ms
        return frozenset(
            index
            for index, (slot, time) in self._heard.items()
            if self._slot - slot >= _SILENT_SLOTS
            and now - time >= _SILENT_SECONDS + 4 * self.delays_ms[index] / 1000
        )
