"""Reads end-to-end measurements, and drives a network's links with them.

They were not taken on these links, so only their shape is used: a series is divided by its median,
and multiplies a link's own delay.
"""

import logging
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedswitch._errors import InputError
from fedswitch.topologies._network import Network
from fedswitch.topologies._traces.conditions import MAX_DELAY_MS, Conditions, Trace
from fedswitch.topologies._traces.table import (
    MS_PER_UNIT,
    Row,
    Table,
    column_name,
    find_row,
    is_number,
    readings,
)

log = logging.getLogger(__name__)

_Floats = NDArray[np.float64]

_RTT_COLUMN = re.compile(r"(rtt|latency|delay)(_(ns|us|ms|s))?")
_PLAIN_NUMBERS = re.compile(r"(?:[0-9.]{1,15}\n)*")
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|(sum|mean|average|avg|median|min|max):?", re.I)
_LOST = {"", "-", "*", "na", "n/a", "#n/a", "nan", "null", "none", "timeout", "lost", "inf"}


def is_series_header(cells: list[str]) -> bool:
    return any(_RTT_COLUMN.fullmatch(column_name(cell)) for cell in cells)


def read_measured(
    label: str, paths: Sequence[Path], network: Network, slots: int, seed: int
) -> Trace:
    """The first file decides whether these are RTT series or latency matrices."""
    rng = np.random.default_rng(seed)
    if _series_start(readings(paths[0])):
        series = [_relative(_read_series(path)) for path in paths]
        chosen = rng.integers(len(series), size=len(network.links))
        # Few series drive many links, so each link starts at a place of its own.
        starts = rng.integers(np.array([len(values) for values in series])[chosen])
    else:
        pairs = _read_matrices(label, paths)
        drawn = rng.choice(len(pairs), len(network.links), replace=len(pairs) < len(network.links))
        series = [_relative(pairs[pair]) for pair in drawn]
        chosen, starts = np.arange(len(series)), np.zeros(len(series), dtype=np.int64)
    lengths = np.array([len(values) for values in series])
    if lengths[chosen].min() < slots:
        log.warning("%s: it repeats after %d slots", label, lengths[chosen].min())
    bases, factors = (np.cumsum(lengths) - lengths)[chosen], np.concatenate(series)
    own = np.array(Conditions.of(network).delays_ms)

    def at(slot: int) -> Conditions:
        delays = own * factors[bases + (starts + slot) % lengths[chosen]]
        return Conditions(tuple(np.minimum(delays, MAX_DELAY_MS).tolist()))

    return Trace(label, False, at)


def _relative(values: _Floats) -> _Floats:
    """Over the median. A lost probe repeats the value before it, or is the median at the start."""
    valid = values > 0
    factors = np.concatenate([[1.0], values / np.median(values[valid])])
    latest = np.maximum.accumulate(np.where(valid, np.arange(1, len(factors)), 0))
    return factors[latest]


def _sample(table: Table, line: int, what: str, cell: str, ms_per_unit: float = 1) -> float:
    if cell.casefold() in _LOST:
        return math.nan
    units = {unit: ms / ms_per_unit for unit, ms in MS_PER_UNIT.items()}
    value = table.number(line, what, cell, units)
    if value > 1e15 or 0 < value < 1e-15:
        raise table.error(line, f"{what}: {cell[:40]!r} cannot be a round-trip time")
    return value


def _is_matrix_row(cells: list[str]) -> bool:
    """One bad cell does not make a row a title, or its fault would go unnamed."""
    numbers = sum(map(is_number, cells))
    others = len(cells) - numbers - sum(cell.casefold() in _LOST for cell in cells)
    return numbers > 1 and others <= (len(cells) > 3)


def _series_start(tables: list[Table]) -> tuple[Table, Row] | None:
    """The header of a series. A title such as `Latency, March` has no number under that word."""
    for table in tables:
        found = find_row([table], is_series_header)
        if found and find_row([table], lambda cells: any(map(is_number, cells))):
            return found
    return None


def _read_series(path: Path) -> _Floats:
    found = _series_start(readings(path))
    if not found:
        raise InputError(f"{path}: expected numbers under a header with the column 'rtt'")
    table, (first, header) = found
    columns = [
        (index, name)
        for index, cell in enumerate(header)
        if (name := _RTT_COLUMN.fullmatch(column_name(cell)))
    ]
    if len(columns) > 1:
        raise table.error(first, "more than one column could be the round-trip time; keep one")
    column, name = columns[0]
    values: list[float] = []
    for line, cells in table.rows():
        if line <= first or cells == header:
            continue
        if len(cells) <= column or any(cells[len(header) :]):
            raise table.error(line, f"{len(cells)} cells, but the header has {len(header)}")
        is_units = not values and not any(map(str.isdigit, "".join(cells)))
        if is_units or _SUMMARY.fullmatch(cells[0]):
            log.warning("%s: line %d is not a measurement, and is ignored", path, line)
        else:
            unit = MS_PER_UNIT[name[3] or "ms"]
            values.append(_sample(table, line, name[0], cells[column], unit))
    if not any(value > 0 for value in values):
        raise InputError(f"{path}: the column {header[column]!r} has no time above 0")
    return np.array(values)


def _read_matrices(label: str, paths: Sequence[Path]) -> _Floats:
    """A row for each pair of nodes that was measured, and a column for each file."""
    matrices: list[_Floats] = []
    for path in paths:
        matrices.append(_read_matrix(path))
        if len(matrices[-1]) != len(matrices[0]):
            raise InputError(
                f"{path}: the matrix has {len(matrices[-1])} rows, "
                f"but that of {paths[0].name} has {len(matrices[0])}"
            )
    pairs = np.stack(matrices, axis=-1)[~np.eye(len(matrices[0]), dtype=bool)]
    measured: _Floats = pairs[(pairs > 0).any(axis=1)]
    if not len(measured):
        raise InputError(f"{label}: no pair of nodes has a latency above 0")
    return measured


def _read_matrix(path: Path) -> _Floats:
    found = find_row(readings(path), _is_matrix_row)
    if not found:
        raise InputError(
            f"{path}: expected a square matrix of numbers without labels, "
            f"or numbers under a header with the column 'rtt'"
        )
    table, (first, _) = found
    rows = [row for row in table.rows() if row[0] >= first]
    if not any(cells[0] for _, cells in rows):
        rows = [(line, cells[1:]) for line, cells in rows]
    # Cells come first, so that a stray line is named instead of the shape that it spoils.
    matrix = [_matrix_row(table, line, cells) for line, cells in rows]
    for line, cells in rows:
        if len(cells) < len(rows) or any(cells[len(rows) :]):
            raise table.error(
                line, f"{len(cells)} cells, but a square matrix of {len(rows)} rows needs as many"
            )
    return np.array([values[: len(rows)] for values in matrix])


def _matrix_row(table: Table, line: int, cells: list[str]) -> list[float]:
    # A folder has millions of cells, and reading each with its units takes five times as long.
    if _PLAIN_NUMBERS.fullmatch("\n".join([*cells, ""])):
        with suppress(ValueError):
            return list(map(float, cells))
    return [_sample(table, line, f"column {n}", cell) for n, cell in enumerate(cells, 1)]
