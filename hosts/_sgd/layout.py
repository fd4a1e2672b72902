"""From hosts and switches to the paper's graph of workers, its pivot and its spanning tree.

A link has the same delay and rate both ways, so the tree from the pivot is the tree to it.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from fedswitch.hosts._sgd.timing import Seconds
from fedswitch.topologies._network import Link, Network

MAX_PIVOTS_TRIED = 64
_FRAME_BYTES = 1514
# Fewer hops win among equally fast routes.
_HOP_SECONDS = 1e-9


@dataclass(frozen=True, eq=False)
class Layout:
    """Arrays follow the network's clients."""

    ranked: tuple[str, ...]
    """The workers by distance: the pivot first, and each parent before its children."""
    parents: Mapping[str, str]
    hop_seconds: Mapping[str, float]
    """The paper's ρ: the time of a vector between each worker and its parent."""
    round_trips: Seconds
    """Of a vector from the pivot and one back."""
    latencies: Seconds
    """The same for a few bytes."""
    next_hop: Mapping[str, str]
    """The routes: for each other worker and each switch in use, the next node to the pivot."""

    @property
    def pivot(self) -> str:
        return self.ranked[0]

    @property
    def parent_ranks(self) -> tuple[int | None, ...]:
        ranks = {name: rank for rank, name in enumerate(self.ranked)}
        return (None, *(ranks[self.parents[name]] for name in self.ranked[1:]))


def best_layout(
    network: Network, compute: Seconds, vector_bytes: int, cost: Callable[[Seconds], float]
) -> Layout:
    """The layout whose round trips cost least. `cost` must not fall when a round trip grows.

    Delays alone bound each pivot's cost from below, so few need a tree built. Ties go to the more
    central pivot, and then the faster.
    """
    graph = _Graph(network, compute, vector_bytes)
    bounds = [_rounded(cost(2 * delays)) for delays in graph.delays]
    centrality = [_rounded(times.sum()) for times in graph.times]
    pivots = sorted(range(len(bounds)), key=lambda i: (bounds[i], centrality[i], compute[i]))

    def score(layout: Layout) -> tuple[float, float]:
        return _rounded(cost(layout.round_trips)), _rounded(layout.round_trips.sum())

    best = min(graph.layouts(pivots[0]), key=score)
    for pivot in pivots[1:MAX_PIVOTS_TRIED]:
        if bounds[pivot] >= score(best)[0]:
            break
        best = min(best, *graph.layouts(pivot), key=score)
    return best


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.10g}")


def _seconds_a_byte(link: Link) -> float:
    return 8e-6 / (link.rate_mbps or math.inf)


def _path(worker: str, next_hop: Mapping[str, str], relays: Mapping[str, str]) -> list[str]:
    """Towards the pivot as far as a switch with another worker as its relay, and down to that."""
    up = [worker]
    while up[-1] in next_hop and relays.get(up[-1], worker) == worker:
        up.append(next_hop[up[-1]])
    down = [relays.get(up[-1], up[-1])]
    while down[-1] != up[-1]:
        down.append(next_hop[down[-1]])
    return up + down[-2::-1]


class _Graph:
    def __init__(self, network: Network, compute: Seconds, vector_bytes: int) -> None:
        self._network = network
        self._compute = compute
        self._bytes = vector_bytes
        workers = network.clients
        self._nodes = [*workers, network.server, *network.switches]
        self._numbers = {name: number for number, name in enumerate(self._nodes)}
        self.delays = self._search(lambda link: link.delay_ms / 1000)[0][:, : len(workers)]
        times, self._towards = self._search(lambda link: self._time(link) + _HOP_SECONDS)
        self.times = times[:, : len(workers)]

    def layouts(self, pivot: int) -> list[Layout]:
        """Relays spare shared links but make detours, so there are three layouts to choose from.

        A switch's relay is the nearest worker behind it, or that worker only if it is on the switch
        itself, or nobody.
        """
        next_hop = {
            self._nodes[node]: self._nodes[towards]
            for node, towards in enumerate(self._towards[pivot].tolist())
            if towards >= 0
        }
        workers = self._network.clients
        nearest: dict[str, str] = {}
        for number in np.lexsort((self._compute, self.times[pivot])).tolist():
            node = workers[number]
            while node in next_hop and (node := next_hop[node]) not in nearest:
                nearest[node] = workers[number]
        # From the pivot's own switch, all go to the pivot.
        for node in (workers[pivot], self._network.switch_of(workers[pivot])):
            nearest.pop(node, None)
        attached = {at: relay for at, relay in nearest.items() if next_hop[relay] == at}
        return [self._layout(pivot, next_hop, relays) for relays in (attached, nearest, {})]

    def _time(self, link: Link) -> float:
        return link.delay_ms / 1000 + self._bytes * _seconds_a_byte(link)

    def _search(self, weight: Callable[[Link], float]) -> tuple[Seconds, Seconds]:
        links, size = self._network.links, len(self._nodes)
        ends = [self._numbers[link.a] for link in links], [self._numbers[link.b] for link in links]
        matrix = csr_array(([weight(link) for link in links], ends), shape=(size, size))
        sources = range(len(self._network.clients))
        distances, towards = dijkstra(matrix, False, sources, return_predecessors=True)
        return distances, towards

    def _layout(self, pivot: int, next_hop: Mapping[str, str], relays: Mapping[str, str]) -> Layout:
        workers = self._network.clients
        paths = {name: _path(name, next_hop, relays) for name in workers if name in next_hop}
        flows = Counter(hop for path in paths.values() for hop in pairwise(path))
        hops = {name: self._hop(path, flows) for name, path in paths.items()}
        parents = {name: path[-1] for name, path in paths.items()}
        # For each worker: a vector's time from the pivot, the depth, and the delay alone.
        far = {workers[pivot]: (0.0, 0, 0.0)}
        for name in workers:
            chain = []
            while name not in far:
                chain.append(name)
                name = parents[name]
            for child in reversed(chain):
                time, depth, delay = far[parents[child]]
                far[child] = time + hops[child][0], depth + 1, delay + hops[child][1]
        used = {node for path in paths.values() for node in path} - {workers[pivot]}
        return Layout(
            ranked=tuple(sorted(workers, key=far.__getitem__)),
            parents=parents,
            hop_seconds={name: time for name, (time, _) in hops.items()},
            round_trips=np.array([2 * far[name][0] for name in workers]),
            latencies=np.array([2 * far[name][2] for name in workers]),
            next_hop={node: towards for node, towards in next_hop.items() if node in used},
        )

    def _hop(self, path: list[str], flows: Mapping[tuple[str, str], int]) -> tuple[float, float]:
        """A vector's time and the delay alone.

        The paper's links are private. Here the busiest link is shared by every flow across it.
        """
        frame = min(self._bytes, _FRAME_BYTES)
        delay = first_frame = rest = 0.0
        for a, b in pairwise(path):
            link = self._network.neighbours[a][b]
            pace = _seconds_a_byte(link)
            delay += link.delay_ms / 1000
            first_frame += frame * pace
            rest = max(rest, (flows[a, b] * self._bytes - frame) * pace)
        return delay + first_frame + rest, delay
