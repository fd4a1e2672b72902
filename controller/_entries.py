"""Turns a plan into the table entries and multicast groups of each switch."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import finsy

from fedswitch._errors import InputError
from fedswitch._wire.packets import DEFAULT_JOB, group_address, set_of
from fedswitch.controller._plan import Plan
from fedswitch.topologies._network import Network

Entry = finsy.P4TableEntry | finsy.P4MulticastGroupEntry

# v1model's ports have nine bits, and BMv2 drops what goes to the last one.
MAX_PORT = 510
MAX_HOPS = 254
# Switches route on IPv4 alone, so frames between two of them carry this placeholder.
SWITCH_MAC = "02:00:00:00:00:00"


@dataclass(frozen=True)
class Job:
    seats: Mapping[str, int]
    """Each client's bit in the contributor set. Clients without one are only routed."""
    number: int = DEFAULT_JOB
    region: int = 0
    """Which of the switches' blocks of slots it uses."""
    epoch: int = 0
    """Changes when the routes do, so that the server measures the delay afresh."""

    @classmethod
    def of_all(cls, network: Network) -> "Job":
        """Every client of the network, seated in order."""
        return cls({name: seat for seat, name in enumerate(network.clients)})


def check_ports(network: Network) -> None:
    for link in network.links:
        for node, port in ((link.a, link.port_a), (link.b, link.port_b)):
            if port > MAX_PORT:
                raise InputError(
                    f"{network.name}: {node} uses port {port}, but a switch has {MAX_PORT} at most"
                )


def switch_entries(network: Network, plan: Plan, job: Job) -> dict[str, list[Entry]]:
    """The entries of each switch on the tree. All IPv4 traffic follows that tree."""
    # For each switch, the clients behind each of its children.
    behind: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for client in network.clients:
        node, hops = client, 0
        while (parent := plan.next_hop[node]) != network.server:
            behind[parent][node].append(client)
            node, hops = parent, hops + 1
        if hops > MAX_HOPS:
            raise InputError(
                f"{network.name}: client {client} is {hops} switches from the server, "
                f"but a packet's TTL lasts for {MAX_HOPS}"
            )

    entries = {}
    for switch, branches in behind.items():
        entries[switch] = _forwarding(network, plan, job, switch, branches)
        if network.switches[switch].programmable:
            entries[switch] += _admission(network, plan, job, switch, branches)
    return entries


def _forwarding(
    network: Network, plan: Plan, job: Job, switch: str, branches: Mapping[str, list[str]]
) -> list[Entry]:
    def route(prefix: str, towards: str) -> Entry:
        mac = network.hosts[towards].mac if towards in network.hosts else SWITCH_MAC
        action = finsy.P4TableAction("to_port", port=network.port(switch, towards), next_mac=mac)
        return _entry("routes", action, destination=prefix)

    parent = plan.next_hop[switch]
    upwards = f"{network.hosts[parent].ip}/32" if parent == network.server else "0.0.0.0/0"
    ports = sorted(network.port(switch, child) for child in branches)
    to_group = finsy.P4TableAction("to_group", group=job.number)
    return [
        finsy.P4MulticastGroupEntry(job.number, replicas=ports),
        _entry("routes", to_group, destination=f"{group_address(job.number)}/32"),
        route(upwards, parent),
        *(
            route(f"{network.hosts[client].ip}/32", child)
            for child, clients in branches.items()
            for client in clients
        ),
    ]


def _admission(
    network: Network, plan: Plan, job: Job, switch: str, branches: Mapping[str, list[str]]
) -> list[Entry]:
    entries = []
    subtree = 0
    for child, names in branches.items():
        clients = set_of(job.seats[name] for name in names if name in job.seats)
        subtree |= clients
        for table, name in (("branches_in", "accept_from"), ("branches_out", "leads_to")):
            action = finsy.P4TableAction(name, clients=clients)
            entries.append(_entry(table, action, job=job.number, port=network.port(switch, child)))
    common = {"uplink": network.port(switch, plan.next_hop[switch]), "epoch": job.epoch}
    if switch in plan.aggregators:
        role = finsy.P4TableAction("aggregate", **common, index=job.region, subtree=subtree)
    else:
        role = finsy.P4TableAction("relay", **common)
    return [*entries, _entry("jobs", role, job=job.number)]


def _entry(table: str, action: finsy.P4TableAction, **match: int | str) -> Entry:
    return finsy.P4TableEntry(table, match=finsy.P4TableMatch(match), action=action)
