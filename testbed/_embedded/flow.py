"""Turns a graph of jumps into nested Python blocks: for the parser, the controls and actions."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

from fedswitch.testbed._embedded.errors import unsupported

Lines = list[str]
Node = TypeVar("Node", bound=Hashable)

# Python allows 100 levels of indentation.
MAX_NESTING = 80
# A step that two branches share before they meet is written out in both.
_MAX_STEPS = 20_000


def indent(lines: Lines) -> Lines:
    return [f" {line}" for line in lines or ["pass"]]


def choice(cases: Iterable[tuple[str, Lines]], otherwise: Lines) -> Lines:
    lines: Lines = []
    for condition, body in cases:
        lines += [f"{'elif' if lines else 'if'} {condition}:", *indent(body)]
    if not lines:
        return otherwise
    return [*lines, "else:", *indent(otherwise)] if otherwise else lines


def breakable(lines: Lines) -> Lines:
    """A block that `break` leaves."""
    return ["while True:", *indent([*lines, "break"])]


def nest(
    start: Node | None,
    successors: Mapping[Node, Sequence[Node | None]],
    render: Callable[[Node, Callable[[Node | None], Lines]], Lines],
) -> Lines:
    """None is the end. `render(node, follow)` calls `follow` for the lines of each branch."""
    joins = _joins(successors)
    steps = 0

    def run(node: Node | None, stop: Node | None, depth: int) -> Lines:
        nonlocal steps
        lines: Lines = []
        while node is not None and node != stop:
            steps += 1
            if steps > _MAX_STEPS or depth > MAX_NESTING:
                raise unsupported(f"over {_MAX_STEPS:,} steps or {MAX_NESTING} levels of branches")
            lines += branch(node, depth + 1)
            node = joins[node]
        return lines

    def branch(node: Node, depth: int) -> Lines:
        return render(node, lambda following: run(following, joins[node], depth))

    return run(start, None, 0)


def _joins(successors: Mapping[Node, Sequence[Node | None]]) -> dict[Node | None, Node | None]:
    """For each node, the first one that all of its branches reach."""
    graph: dict[Node | None, Sequence[Node | None]] = {None: ()}
    graph.update(successors.items())
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        raise unsupported(f"loops, as through {error.args[1][0]}") from None
    rank = {node: index for index, node in enumerate(order)}
    joins: dict[Node | None, Node | None] = {}
    for node in order:
        ahead = set(graph[node])
        while len(ahead) > 1:
            farthest = max(ahead, key=rank.__getitem__)
            ahead = ahead - {farthest} | {joins[farthest]}
        joins[node] = next(iter(ahead), None)
    return joins
