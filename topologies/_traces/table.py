"""Reads rows and numbers from delimited text, as scripts and spreadsheets save it."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from fedswitch._errors import InputError
from fedswitch._text import read_text

MAX_FILE_MIB = 32
MAX_TITLE_ROWS = 20
MS_PER_UNIT = {"ns": 1e-6, "us": 1e-3, "μs": 1e-3, "ms": 1.0, "s": 1e3}

Row = tuple[int, list[str]]
"""A line number, from 1, and the cells without the blanks around them."""

_DELIMITERS = "\t;,| "
_NUMBER = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?)\s*([a-zμ]*)", re.ASCII)
# A spreadsheet's #N/A or #REF! is a value.
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Table:
    name: str
    text: str
    delimiter: str

    def rows(self) -> Iterator[Row]:
        """Every row that is neither empty nor a comment."""
        spaced = self.delimiter == " "
        reader = csv.reader(
            io.StringIO(self.text), delimiter=self.delimiter, skipinitialspace=True, strict=False
        )
        try:
            for row in reader:
                cells = [cell.strip() for cell in row if cell or not spaced]
                if any(cells) and not _COMMENT.match(cells[0]):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise self.error(reader.line_num, f"not delimited text: {error}") from None

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.name}: line {line}: {cause}")

    def number(
        self, line: int, what: str, cell: str, units: Mapping[str, float] | None = None
    ) -> float:
        """A finite number. `units` gives the factor for each suffix that may follow it."""
        found = _NUMBER.fullmatch(cell.casefold())
        if not found or (found[2] and found[2] not in (units or {})):
            raise self.error(line, f"{what}: expected a number, not {cell[:40]!r}")
        digits, unit = found.groups()
        if _MAYBE_THOUSANDS.fullmatch(digits) and not self._has_decimal_commas:
            raise self.error(
                line,
                f"{what}: {cell!r} is ambiguous; "
                f"write {digits.replace(',', '')} or {digits.replace(',', '.')}",
            )
        value = float(digits.replace(",", ".")) * (units or {}).get(unit, 1)
        if not math.isfinite(value):
            raise self.error(line, f"{what}: {cell[:40]!r} is too large")
        return value

    @cached_property
    def _has_decimal_commas(self) -> bool:
        """Whether the other numbers settle what the comma in 1,234 means."""
        found = (_NUMBER.fullmatch(cell.casefold()) for _, row in self.rows() for cell in row)
        numbers = {number[1] for number in found if number}
        if any("." in number for number in numbers):
            return False
        return self.delimiter == ";" or any(
            "," in number and not _MAYBE_THOUSANDS.fullmatch(number) for number in numbers
        )


def readings(path: Path) -> list[Table]:
    """The file as each delimiter would split it."""
    text = read_text(path, MAX_FILE_MIB)
    if not text.strip():
        raise InputError(f"{path}: the file is empty")
    return [Table(str(path), text, delimiter) for delimiter in _DELIMITERS]


def find_row(tables: list[Table], wanted: Callable[[list[str]], bool]) -> tuple[Table, Row] | None:
    """The first reading with such a row near its top, and that row. Rows above it are titles."""
    for table in tables:
        for row in islice(table.rows(), MAX_TITLE_ROWS + 1):
            if wanted(row[1]):
                return table, row
    return None


def is_number(cell: str) -> bool:
    found = _NUMBER.fullmatch(cell.casefold())
    return found is not None and (not found[2] or found[2] in MS_PER_UNIT)


def column_name(cell: str) -> str:
    """`Delay (ms)` is `delay_ms`."""
    return "_".join(re.findall(r"[^\W_]+", cell.casefold().replace("μ", "u")))
