"""A network as its source states it, and the checks and defaults that every format shares."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from itertools import count

from fedswitch._errors import InputError
from fedswitch.topologies._names import suggestion
from fedswitch.topologies._network import Host, Link, Network, Switch

LIMITS = {"switches": 100_000, "hosts": 100_000, "links": 500_000}
MAX_PORT = 65_535
MAX_DELAY_MS = 60_000


@dataclass(frozen=True)
class DraftHost:
    ip: str | None = None
    mac: str | None = None


@dataclass
class DraftLink:
    place: str
    """Where the source states this link, for messages."""
    a: str
    b: str
    port_a: int | None = None
    port_b: int | None = None
    delay_ms: float = 0.0
    rate_mbps: float | None = None
    loss: float = 0.0

    @property
    def ends(self) -> tuple[tuple[str, int | None], ...]:
        return (self.a, self.port_a), (self.b, self.port_b)


@dataclass
class Draft:
    """What a reader returns. Ports, addresses, the server and even the hosts may be missing."""

    source: str
    switches: dict[str, Switch] = field(default_factory=dict)
    hosts: dict[str, DraftHost] = field(default_factory=dict)
    links: list[DraftLink] = field(default_factory=list)
    server: str | None = None
    client_counts: dict[str, int] = field(default_factory=dict)
    """For a source without hosts: the clients at each switch, which --clients scales."""
    keep_one_component: bool = False
    """For a source without hosts: whether switches that cannot reach the server are dropped."""
    dropped: frozenset[str] = frozenset()

    def error(self, place: str, cause: str) -> InputError:
        return InputError(f"{self.source}: {place}: {cause}")

    def unknown(self, place: str, name: str) -> InputError:
        if name in self.dropped:
            return self.error(place, f"no path leads from {name!r} to the server's switch")
        hint = suggestion(name, (*self.switches, *self.hosts))
        return self.error(place, f"unknown node {name!r}{hint}")

    def check_size(self, kind: str, number: int) -> None:
        if number > LIMITS[kind]:
            raise self.error(kind, f"{number:,} {kind} are more than the limit of {LIMITS[kind]:,}")

    def components(self) -> Iterator[set[str]]:
        neighbours: dict[str, list[str]] = {name: [] for name in (*self.switches, *self.hosts)}
        for link in self.links:
            neighbours[link.a].append(link.b)
            neighbours[link.b].append(link.a)
        done: set[str] = set()
        for start in neighbours:
            if start in done:
                continue
            seen, stack = {start}, [start]
            while stack:
                fresh = set(neighbours[stack.pop()]) - seen
                seen |= fresh
                stack += fresh
            done |= seen
            yield seen

    def reachable(self, start: str) -> set[str]:
        return next(nodes for nodes in self.components() if start in nodes)

    def check(self) -> None:
        """Refuse what no option could repair."""
        self.check_size("switches", len(self.switches))
        self.check_size("hosts", len(self.hosts))
        self.check_size("links", len(self.links))
        if not self.switches:
            raise self.error("switches", "the network has no switch")
        for name in self.hosts:
            if name in self.switches:
                raise self.error(f"host {name!r}", "a switch has the same name")
        for link in self.links:
            self._check_link(link)
        self._check_wiring()
        self._check_addresses()

    def _check_link(self, link: DraftLink) -> None:
        for node, port in link.ends:
            if node not in self.switches and node not in self.hosts:
                raise self.unknown(link.place, node)
            if port is not None and node in self.hosts:
                raise self.error(link.place, f"host {node!r} has one port: write only its name")
            if port is not None and not 1 <= port <= MAX_PORT:
                raise self.error(link.place, f"port {port} of {node!r} is not from 1 to {MAX_PORT}")
        if link.a == link.b:
            raise self.error(link.place, f"it joins {link.a!r} to itself")
        if link.a in self.hosts and link.b in self.hosts:
            raise self.error(
                link.place, f"it joins two hosts, {link.a!r} and {link.b!r}; a host needs a switch"
            )
        # Each comparison is false for NaN.
        if not 0 <= link.delay_ms <= MAX_DELAY_MS:
            raise self.error(
                link.place,
                f"the delay must be from 0 to {MAX_DELAY_MS:,} ms, not {link.delay_ms:g}",
            )
        if link.rate_mbps is not None and not 0 < link.rate_mbps < float("inf"):
            raise self.error(
                link.place,
                f"the rate must be a positive number of Mbit/s, or null for an unshaped link, "
                f"not {link.rate_mbps:g}",
            )
        if not 0 <= link.loss < 1:
            raise self.error(
                link.place,
                f"the loss must be a probability below 1 (0.02 for 2%), not {link.loss:g}",
            )

    def _check_wiring(self) -> None:
        pairs: dict[frozenset[str], DraftLink] = {}
        ports: dict[tuple[str, int | None], DraftLink] = {}
        for link in self.links:
            first = pairs.setdefault(frozenset((link.a, link.b)), link)
            if first is not link:
                raise self.error(
                    link.place, f"{first.place} already joins {link.a!r} and {link.b!r}"
                )
            for node, port in link.ends:
                if port is None and node in self.switches:
                    continue
                first = ports.setdefault((node, port), link)
                if first is not link:
                    what = (
                        f"the only port of host {node!r}"
                        if port is None
                        else f"port {port} of {node!r}"
                    )
                    raise self.error(link.place, f"{first.place} already uses {what}")
        for name in self.hosts:
            if (name, None) not in ports:
                raise self.error(f"host {name!r}", "it has no link")

    def _check_addresses(self) -> None:
        owners: dict[str, str] = {}
        for name, host in self.hosts.items():
            for address in filter(None, (host.ip, host.mac)):
                if owners.setdefault(address, name) != name:
                    raise self.error(
                        f"host {name!r}", f"host {owners[address]!r} already has address {address}"
                    )
        devices: dict[tuple[str, int], str] = {}
        for name, switch in self.switches.items():
            if switch.address is None:
                continue
            owner = devices.setdefault((switch.address, switch.device_id), name)
            if owner != name:
                raise self.error(
                    f"switch {name!r}",
                    f"switch {owner!r} is already device {switch.device_id} at {switch.address}",
                )

    def finish(self, server: str) -> Network:
        """Give out the missing ports and addresses, once every client is seen to be reachable."""
        reachable = self.reachable(server)
        cut_off = [name for name in self.hosts if name not in reachable]
        if cut_off:
            others = f" (nor from {len(cut_off) - 1:,} more)" if len(cut_off) > 1 else ""
            raise self.error(
                f"client {cut_off[0]!r}",
                f"unreachable: no path leads from it to the server {server!r}{others}",
            )
        return Network(self.source, self.switches, self._addressed(), self._wired(), server)

    def _addressed(self) -> dict[str, Host]:
        ips, macs = free_addresses(self.hosts.values())
        return {
            name: Host(name, host.ip or next(ips), host.mac or next(macs))
            for name, host in self.hosts.items()
        }

    def _wired(self) -> tuple[Link, ...]:
        taken = {end for link in self.links for end in link.ends}
        counters = {name: count(1) for name in self.switches}

        def port(node: str, stated: int | None) -> int:
            if node in self.hosts:
                return 0
            return stated or next(free for free in counters[node] if (node, free) not in taken)

        return tuple(
            Link(
                link.a,
                link.b,
                port(link.a, link.port_a),
                port(link.b, link.port_b),
                link.delay_ms,
                link.rate_mbps,
                link.loss,
            )
            for link in self.links
        )


def free_addresses(hosts: Iterable[DraftHost | Host]) -> tuple[Iterator[str], Iterator[str]]:
    """The IP and MAC addresses that none of these hosts has."""
    taken = {address for host in hosts for address in (host.ip, host.mac)}
    ips = (str(ip) for ip in _addresses() if str(ip) not in taken)
    # The first byte marks a MAC address as locally administered.
    macs = (mac for ip in _addresses() if (mac := f"02:00:{ip.packed.hex(':')}") not in taken)
    return ips, macs


def _addresses() -> Iterator[IPv4Address]:
    """10.0.0.1 upwards, without those that are special in a /24."""
    return (IPv4Address("10.0.0.0") + n for n in count(1) if n % 256 not in (0, 255))
