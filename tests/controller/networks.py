"""Networks built in code for the controller's tests."""

from fedswitch.topologies._attach import complete
from fedswitch.topologies._draft import Draft, DraftHost, DraftLink
from fedswitch.topologies._network import Switch
from fedswitch.topologies._options import NetworkOptions


def build(links, clients, fixed=()):
    """`links` are (a, b, delay), `clients` a count for each switch. The server is at s0."""
    names = dict.fromkeys(["s0", *(name for link in links for name in link[:2])])
    hosts = {"server": "s0"} | {f"{at}h{n}": at for at in clients for n in range(clients[at])}
    draft = Draft(
        "test",
        {name: Switch(name, name not in fixed) for name in names},
        {name: DraftHost() for name in hosts},
        [DraftLink("link", a, b, delay_ms=delay) for a, b, delay in links]
        + [DraftLink("link", host, at) for host, at in hosts.items()],
    )
    return complete(draft, NetworkOptions())


def route(next_hop, node):
    """The nodes from `node` to the server."""
    nodes = [node]
    while nodes[-1] in next_hop:
        nodes.append(next_hop[nodes[-1]])
        assert len(nodes) <= len(next_hop) + 1, "the routes loop"
    return nodes
