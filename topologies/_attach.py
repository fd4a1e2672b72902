"""Applies the user's options to a draft: its server, its clients, rates and fixed switches."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, count, pairwise

from fedswitch.topologies._draft import Draft, DraftHost, DraftLink
from fedswitch.topologies._names import some_of
from fedswitch.topologies._network import Network
from fedswitch.topologies._options import DEFAULT_CLIENTS, NetworkOptions

log = logging.getLogger(__name__)


def complete(draft: Draft, options: NetworkOptions) -> Network:
    """Turn a reader's draft into a checked network. The draft is used up."""
    draft.check()
    if draft.keep_one_component:
        _keep_component(draft, options.server)
    had_hosts = bool(draft.hosts)
    server = _place_server(draft, options.server)
    if not had_hosts or options.clients is not None or options.clients_at:
        _attach_clients(draft, server, options)
    if len(draft.hosts) == 1:
        raise draft.error(
            "hosts", f"no clients: {server!r} is the server; add hosts, or use --clients N"
        )
    if options.rate_mbps is not None:
        _shape(draft, options.rate_mbps)
    _check_switches(draft, "--not-programmable", options.not_programmable)
    for name in options.not_programmable:
        draft.switches[name] = replace(draft.switches[name], programmable=False)
    return draft.finish(server)


def _keep_component(draft: Draft, server: str | None) -> None:
    if server is not None and server not in draft.switches:
        raise draft.unknown("--server", server)
    kept = max(draft.components(), key=len) if server is None else draft.reachable(server)
    if dropped := [name for name in draft.switches if name not in kept]:
        log.warning(
            "%s: the network is not connected; kept the %s part (%d of %d switches), dropped %s",
            draft.source,
            "largest" if server is None else "server's",
            len(kept),
            len(draft.switches),
            some_of(dropped),
        )
        draft.dropped = frozenset(dropped)
        draft.switches = {name: one for name, one in draft.switches.items() if name in kept}
        draft.links = [link for link in draft.links if link.a in kept]


def _place_server(draft: Draft, asked: str | None) -> str:
    for place, name in (("server", draft.server), ("--server", asked)):
        if name is not None and name not in draft.hosts and name not in draft.switches:
            raise draft.unknown(place, name)
    # The option applies to the network that the source describes, so the source's word goes first.
    server = next(iter(draft.hosts), None)
    for name in (draft.server, asked):
        if name in draft.hosts:
            server = name
        elif name is not None and server is not None:
            _move(draft, server, name)
    if server is None:
        names = (f"server{number or ''}" for number in count())
        server = next(name for name in names if name not in draft.switches)
        _attach(draft, server, asked or draft.server or _best_connected(draft))
    return server


def _best_connected(draft: Draft) -> str:
    degree = Counter(node for link in draft.links for node in (link.a, link.b))
    return max(draft.switches, key=lambda name: degree[name])


def _link_of(draft: Draft, host: str) -> DraftLink:
    return next(link for link in draft.links if host in (link.a, link.b))


def _move(draft: Draft, host: str, switch: str) -> None:
    link = _link_of(draft, host)
    if switch not in (link.a, link.b):
        link.a, link.b, link.port_a, link.port_b = host, switch, None, None


def _attach(draft: Draft, host: str, switch: str) -> None:
    draft.hosts[host] = DraftHost()
    draft.links.append(DraftLink(f"the link of {host!r}", host, switch))


def _attach_clients(draft: Draft, server: str, options: NetworkOptions) -> None:
    if len(draft.hosts) > 1:
        raise draft.error(
            "--clients" if options.clients is not None else "--clients-at",
            f"it applies to a network without clients, and this one has {len(draft.hosts) - 1:,}",
        )
    _check_switches(draft, "--clients-at", options.clients_at)
    counts = {} if options.clients_at else draft.client_counts
    number = options.clients
    if number is None:
        number = sum(counts.values()) or max(DEFAULT_CLIENTS, len(options.clients_at))
    if number < 1:
        raise draft.error("--clients", f"there must be at least one client, not {number}")
    if number < len(options.clients_at):
        raise draft.error(
            "--clients-at",
            f"it names {len(options.clients_at)} switches, but --clients is only {number}",
        )
    draft.check_size("hosts", number + 1)
    switches = options.clients_at or _scale(counts, number) or _spread(draft, server, number)
    names = (f"h{n}" for n in count(1) if f"h{n}" != server and f"h{n}" not in draft.switches)
    for index in range(number):
        _attach(draft, next(names), switches[index % len(switches)])


def _scale(counts: Mapping[str, int], number: int) -> list[str]:
    """The switch of each of `number` clients, in proportion to `counts`.

    With enough clients every switch keeps one, and only the rest is scaled.
    """
    kept = int(number >= len(counts))
    weights = [clients - kept for clients in counts.values()]
    if not any(weights):
        weights = [1] * len(counts)
    rest, total = number - kept * len(counts), sum(weights)
    # Rounding the running total keeps the sum exact.
    marks = [0, *(rest * running // total for running in accumulate(weights))]
    return [
        switch
        for switch, (before, after) in zip(counts, pairwise(marks), strict=True)
        for _ in range(kept + after - before)
    ]


def _spread(draft: Draft, server: str, number: int) -> list[str]:
    """Up to `number` switches at even steps through the source's order, away from the server."""
    link, reachable = _link_of(draft, server), draft.reachable(server)
    connected = [name for name in draft.switches if name in reachable]
    switches = [name for name in connected if name not in (link.a, link.b)] or connected
    used = min(number, len(switches))
    return [switches[index * len(switches) // used] for index in range(used)]


def _shape(draft: Draft, rate_mbps: float) -> None:
    if not 0 < rate_mbps < float("inf"):
        raise draft.error("--rate", f"it must be a positive number of Mbit/s, not {rate_mbps:g}")
    unshaped = [link for link in draft.links if link.rate_mbps is None]
    if not unshaped:
        raise draft.error("--rate", "it applies to links that state no rate, and all state one")
    for link in unshaped:
        link.rate_mbps = rate_mbps


def _check_switches(draft: Draft, option: str, names: Sequence[str]) -> None:
    for name in names:
        if name in draft.hosts:
            raise draft.error(option, f"{name!r} is a host, not a switch")
        if name not in draft.switches:
            raise draft.unknown(option, name)
