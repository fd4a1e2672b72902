"""The network model that readers produce and that the controller and the fabrics consume."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

Position = tuple[float, float]
"""Longitude and latitude, in degrees."""

MAX_EDGE_MEMORY_MB = 1_000_000


@dataclass(frozen=True)
class Switch:
    name: str
    programmable: bool = True
    """Whether it may aggregate. Every switch forwards IPv4 unicast and multicast."""
    position: Position | None = None
    address: str | None = None
    """Where a switch that the user runs serves P4Runtime: `host:port` or `unix:PATH`."""
    device_id: int = 1
    edge_box: bool | None = None
    """Whether the edge mode puts a box beside it. None leaves that to the mode."""
    edge_memory_mb: float | None = None


@dataclass(frozen=True)
class Host:
    name: str
    ip: str
    mac: str


@dataclass(frozen=True)
class Link:
    """A full-duplex link. Switch ports count from 1, and a host's only port is 0."""

    a: str
    b: str
    port_a: int
    port_b: int
    delay_ms: float = 0.0
    rate_mbps: float | None = None
    """None leaves the link unshaped."""
    loss: float = 0.0
    """The probability that a UDP packet is lost, in each direction."""


@dataclass(frozen=True)
class Network:
    """Each host has one link, to a switch, and two nodes have at most one link between them."""

    name: str
    switches: Mapping[str, Switch]
    hosts: Mapping[str, Host]
    links: tuple[Link, ...]
    server: str
    boxes: tuple[str, ...] = ()
    """The hosts that are edge boxes. The edge mode adds them."""

    @cached_property
    def clients(self) -> tuple[str, ...]:
        others = {self.server, *self.boxes}
        return tuple(name for name in self.hosts if name not in others)

    @cached_property
    def neighbours(self) -> Mapping[str, Mapping[str, Link]]:
        """For each node, the link to each node next to it."""
        links: dict[str, dict[str, Link]] = {name: {} for name in (*self.switches, *self.hosts)}
        for link in self.links:
            links[link.a][link.b] = links[link.b][link.a] = link
        return links

    def port(self, node: str, towards: str) -> int:
        link = self.neighbours[node][towards]
        return link.port_a if link.a == node else link.port_b

    def switch_of(self, host: str) -> str:
        return next(iter(self.neighbours[host]))
