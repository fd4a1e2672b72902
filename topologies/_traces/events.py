"""Reads a CSV of `slot,source,target,delay_ms`, in which a value holds until a row changes it."""

import logging
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from fedswitch._errors import InputError
from fedswitch.topologies._names import suggestion
from fedswitch.topologies._network import Network
from fedswitch.topologies._traces.conditions import MAX_DELAY_MS, Conditions, Trace
from fedswitch.topologies._traces.table import MS_PER_UNIT, Row, Table, column_name

log = logging.getLogger(__name__)

MAX_COMPUTE_COST = 1e6
HEADER = "slot,source,target,delay_ms"

_VALUES = ("delay_ms", "failed", "budget", "compute_cost")
_COLUMNS = ("slot", "source", "target", *_VALUES)
_DELAY_COLUMN = re.compile(r"(?:delay|latency)(?:_(ns|us|ms|s))?")
_ALIASES = {"src": "source", "dst": "target", "down": "failed"}
_TRUTH = dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y", "down"), True) | dict.fromkeys(
    ("0", "0.0", "0,0", "false", "no", "n", "up"), False
)


@dataclass
class _Changes:
    """What the rows of one slot set."""

    delays_ms: dict[int, float] = field(default_factory=dict)
    links: dict[int, bool] = field(default_factory=dict)
    switches: dict[str, bool] = field(default_factory=dict)
    budget: int | None = None
    compute_cost: float | None = None

    def apply(self, before: Conditions) -> Conditions:
        delays = list(before.delays_ms)
        for link, delay in self.delays_ms.items():
            delays[link] = delay
        return replace(
            before,
            delays_ms=tuple(delays),
            failed_links=before.failed_links.difference(self.links).union(
                link for link, failed in self.links.items() if failed
            ),
            failed_switches=before.failed_switches.difference(self.switches).union(
                switch for switch, failed in self.switches.items() if failed
            ),
            budget=before.budget if self.budget is None else self.budget,
            compute_cost=before.compute_cost if self.compute_cost is None else self.compute_cost,
        )


class _Timeline:
    """Keeps only the changes and the latest conditions, as a trace is mostly read in order."""

    def __init__(self, start: Conditions, changes: dict[int, _Changes]) -> None:
        self._start, self._changes, self._slots = start, changes, sorted(changes)
        self._latest = (0, start)

    def __call__(self, slot: int) -> Conditions:
        due = bisect(self._slots, slot)
        applied, conditions = self._latest if self._latest[0] <= due else (0, self._start)
        for number in self._slots[applied:due]:
            conditions = self._changes[number].apply(conditions)
        self._latest = (due, conditions)
        return conditions


def is_header(cells: list[str]) -> bool:
    names = set(_names(cells))
    return "slot" in names and len(names & set(_COLUMNS)) > 1


def read_events(table: Table, header: Row, network: Network, slots: int) -> Trace:
    reader = _Reader(table, header, network)
    for line, cells in table.rows():
        # Files that were joined end to end repeat their header.
        if line > header[0] and cells != header[1]:
            reader.read(line, cells)
    if not reader.changes:
        raise InputError(f"{table.name}: there are no rows under the header")
    first, last = min(reader.changes), max(reader.changes)
    if first >= slots:
        log.warning("%s: its first row is for slot %d, after the last slot", table.name, first)
    elif last + 1 < slots:
        log.warning("%s: it ends at slot %d, and its last values hold from there", table.name, last)
    return Trace(table.name, False, _Timeline(Conditions.of(network), dict(reader.changes)))


def _names(cells: Iterable[str]) -> list[str]:
    return [
        "delay_ms" if _DELAY_COLUMN.fullmatch(name) else _ALIASES.get(name, name)
        for name in map(column_name, cells)
    ]


def _delay_units(header: Iterable[str]) -> dict[str, float]:
    """A bare number has the unit that its column names."""
    found = next(filter(None, map(_DELAY_COLUMN.fullmatch, map(column_name, header))), None)
    return MS_PER_UNIT | {"": MS_PER_UNIT[found[1] if found and found[1] else "ms"]}


class _Reader:
    def __init__(self, table: Table, header: Row, network: Network) -> None:
        self.changes: dict[int, _Changes] = defaultdict(_Changes)
        self._table, self._network = table, network
        self._line, self._columns = header[0], _names(header[1])
        while not self._columns[-1]:
            self._columns.pop()
        self._check_header()
        self._units = _delay_units(header[1])
        self._links = {
            ends: index
            for index, link in enumerate(network.links)
            for ends in ((link.a, link.b), (link.b, link.a))
        }
        self._folded: dict[str, list[str]] = defaultdict(list)
        for name in network.neighbours:
            self._folded[name.casefold()].append(name)
        self._seen: dict[tuple[object, ...], tuple[float, int]] = {}

    def _check_header(self) -> None:
        for name in filter(None, self._columns):
            if name not in _COLUMNS:
                hint = suggestion(name, _COLUMNS)
                log.warning("%s: the column %r is ignored%s", self._table.name, name, hint)
            elif self._columns.count(name) > 1:
                raise self._error(f"two columns are named {name!r}")
        if not set(_VALUES) & set(self._columns):
            raise self._error(f"there is no column 'delay_ms'; expected the header {HEADER}")
        for name in ("source", "target"):
            if "delay_ms" in self._columns and name not in self._columns:
                raise self._error(f"there is no column {name!r}; expected the header {HEADER}")

    def read(self, line: int, cells: list[str]) -> None:
        self._line = line
        if any(cells[len(self._columns) :]):
            hint = "; a decimal comma needs quotes" if self._table.delimiter == "," else ""
            raise self._error(f"there are more cells than the header's {len(self._columns)}{hint}")
        row = {name: cell for name, cell in zip(self._columns, cells, strict=False) if cell}
        slot = self._whole("slot", row.get("slot", ""))
        changes = self.changes[slot]
        if not any(name in row for name in _VALUES):
            raise self._error(f"the row has no value for any of {', '.join(_VALUES)}")
        if "budget" in row:
            changes.budget = self._whole("budget", row["budget"])
            self._once((slot, "budget"), "budget", changes.budget)
        if "compute_cost" in row:
            cost = self._table.number(line, "compute_cost", row["compute_cost"])
            if not 0 <= cost <= MAX_COMPUTE_COST:
                raise self._error(
                    f"compute_cost: {cost:g} is not from 0 to {MAX_COMPUTE_COST:,.0f}"
                )
            self._once((slot, "compute_cost"), "compute_cost", cost)
            changes.compute_cost = cost
        if "delay_ms" in row or "target" in row:
            self._read_link(slot, row)
        elif "failed" in row and ("source" in row or self._failed(row)):
            switch = self._node("source", row)
            if switch not in self._network.switches:
                raise self._error(f"{switch!r} is a host; name its link to make it fail")
            changes.switches[switch] = self._failed(row)
            self._once((slot, "failed", switch), "failed", changes.switches[switch])

    def _read_link(self, slot: int, row: dict[str, str]) -> None:
        source, target = self._node("source", row), self._node("target", row)
        if (source, target) not in self._links:
            raise self._error(f"{self._network.name} has no link from {source!r} to {target!r}")
        link, changes = self._links[source, target], self.changes[slot]
        if "failed" in row:
            changes.links[link] = self._failed(row)
            self._once((slot, "failed", link), "failed", changes.links[link])
        if "delay_ms" in row:
            delay = self._table.number(self._line, "delay_ms", row["delay_ms"], self._units)
            if not 0 <= delay <= MAX_DELAY_MS:
                raise self._error(f"delay_ms: {delay:g} is not from 0 to {MAX_DELAY_MS:,}")
            self._once((slot, link, source), "delay_ms", delay)
            # A link has one delay, so its two directions are averaged.
            back, _ = self._seen.get((slot, link, target), (delay, 0))
            changes.delays_ms[link] = (delay + back) / 2

    def _node(self, column: str, row: dict[str, str]) -> str:
        if column not in row:
            raise self._error(f"{column}: the cell is empty")
        name = row[column]
        if name in self._network.neighbours:
            return name
        if len(matches := self._folded.get(name.casefold(), [])) == 1:
            return matches[0]
        hint = suggestion(name[:100], self._network.neighbours)
        raise self._error(f"{column}: {self._network.name} has no node {name[:100]!r}{hint}")

    def _failed(self, row: dict[str, str]) -> bool:
        if row["failed"].casefold() not in _TRUTH:
            raise self._error(f"failed: expected 1 or 0, not {row['failed'][:40]!r}")
        return _TRUTH[row["failed"].casefold()]

    def _whole(self, column: str, cell: str) -> int:
        value = self._table.number(self._line, column, cell)
        if value < 0 or not value.is_integer():
            raise self._error(f"{column}: expected a whole number from 0, not {cell!r}")
        return int(value)

    def _once(self, key: tuple[object, ...], column: str, value: float) -> None:
        earlier, line = self._seen.setdefault(key, (value, self._line))
        if earlier != value:
            raise self._error(f"{column}: line {line} gives {earlier:g} for the same slot")

    def _error(self, cause: str) -> InputError:
        return self._table.error(self._line, cause)
