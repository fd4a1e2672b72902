"""A placement rule of your own: aggregate at the switches that have most clients.

fedswitch plan diamond --budget 1 --placement examples/online/placement.py:most_clients
"""


def most_clients(tree, budget):
    clients = {
        name: count
        for name, count, can in zip(tree.names, tree.clients, tree.programmable, strict=True)
        if can and count > 1
    }
    return sorted(clients, key=clients.get, reverse=True)[:budget]
