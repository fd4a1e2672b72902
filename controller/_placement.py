"""Rules that choose the aggregating switches on a routing tree, under a budget.

The greedy loop is lines 2-9 of Algorithm 2 in Ji et al., "Online Scheduling of Federated Learning
with In-Network Aggregation and Flow Routing". Unlike the paper's, it stops at zero gain.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fedswitch.controller._exact import place_exact
from fedswitch.controller._flows import SERVER, FlowTree

_Counts = NDArray[np.int64]


def place_greedy(tree: FlowTree, budget: int) -> list[str]:
    """Maximise the flow-hops saved. A merged flow is saved on each link to the next aggregator."""
    return _grow(tree, budget, lambda depth, depth_above: depth - depth_above)


def place_psi(tree: FlowTree, budget: int) -> list[str]:
    """Maximise the paper's psi. A merged flow counts once, unless it would have merged later.

    So a programmable switch next to the server takes the whole gain, although it relieves one link.
    """
    return _grow(tree, budget, lambda _, depth_above: (depth_above == 0).astype(np.int64))


PLACEMENTS: dict[str, Callable[[FlowTree, int], list[str]]] = {
    "greedy": place_greedy,
    "exact": place_exact,
    "psi": place_psi,
}


def _grow(tree: FlowTree, budget: int, worth: Callable[[_Counts, _Counts], _Counts]) -> list[str]:
    """Add the switch of largest gain, the one nearest the server on a tie, while any gains.

    `worth` gives the gain for each flow that a switch removes, from the switch's depth and that of
    the nearest aggregator above it (0 if there is none).
    """
    size = [1] * len(tree.names)
    for index in range(len(size) - 1, 0, -1):
        size[tree.parent[index]] += size[index]
    depth = np.array(tree.depth, dtype=np.int64)
    depth_above = np.zeros_like(depth)
    surplus = np.array(tree.inflows(), dtype=np.int64) - 1
    free = np.array(tree.programmable)
    chosen: dict[int, str] = {}
    while len(chosen) < budget:
        gain = surplus * worth(depth, depth_above) * free
        best = int(np.argmax(gain * (len(size) + 1) - depth))
        if gain[best] == 0:
            break
        chosen[best], free[best] = tree.names[best], False
        below = depth_above[best : best + size[best]]
        np.maximum(below, depth[best], out=below)
        above = tree.parent[best]
        while above != SERVER and above not in chosen:
            surplus[above] -= surplus[best]
            above = tree.parent[above]
    return list(chosen.values())
