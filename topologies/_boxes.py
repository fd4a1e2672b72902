"""Adds edge boxes to a network, as hosts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from fedswitch.topologies._draft import free_addresses
from fedswitch.topologies._network import Host, Link, Network


def with_boxes(network: Network, switches: Sequence[str]) -> Network:
    """A box beside each of these switches, in their order, on an unshaped link without delay."""
    hosts, links, boxes = dict(network.hosts), list(network.links), []
    ips, macs = free_addresses(network.hosts.values())
    for switch in switches:
        name = f"edge-{switch}"
        while name in hosts or name in network.switches:
            name += "_"
        used = {network.port(switch, other) for other in network.neighbours[switch]}
        hosts[name] = Host(name, next(ips), next(macs))
        links.append(Link(name, switch, 0, next(port for port in count(1) if port not in used)))
        boxes.append(name)
    return replace(network, hosts=hosts, links=tuple(links), boxes=tuple(boxes))
