"""Header fields as local variables of the translated program.

A header keeps the bytes that it came with. Only fields that the program uses are decoded, wide
ones on first use, and only those that it writes are encoded again. Variables are numbered, so no
name from the program reaches the generated code.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fedswitch.testbed._embedded.errors import unsupported
from fedswitch.testbed._embedded.flow import Lines

Json = dict[str, Any]

MAX_FIELD_BITS = 1 << 16
_WIDE_BITS = 256
_STRUCT_CODES = {8: "B", 16: "H", 32: "I", 64: "Q"}
_VALID = "$valid$"
# The switch has no queues of its own.
_QUEUE_FIELDS = {"enq_timestamp", "enq_qdepth", "deq_timedelta", "deq_qdepth", "priority"}


class Value(NamedTuple):
    code: str
    top: int | None = None
    """It lies from 0 to this. None if it may be negative, or has no known bound."""


def ones(bits: int) -> int:
    return (1 << bits) - 1


@dataclass
class Field:
    variable: str
    bits: int
    signed: bool
    header: "Header"
    offset: int
    used: bool = False
    written: bool = False

    @property
    def lazy(self) -> bool:
        """Whether its variable is None until the first use."""
        aligned = not (self.bits % 8 or self.offset % 8)
        return self.bits >= _WIDE_BITS and aligned and not (self.signed or self.header.metadata)

    @property
    def raw(self) -> str:
        return self.header.span(self.offset, self.bits)


@dataclass
class Header:
    number: int
    metadata: bool
    fields: dict[str, Field] = field(default_factory=dict)

    @property
    def valid(self) -> str:
        return f"valid{self.number}"

    @property
    def raw(self) -> str:
        return f"raw{self.number}"

    @property
    def size(self) -> int:
        return sum(own.bits for own in self.fields.values()) // 8

    def span(self, offset: int, bits: int) -> str:
        whole = bits == 8 * self.size
        return self.raw if whole else f"{self.raw}[{offset // 8}:{(offset + bits) // 8}]"

    def groups(self) -> Iterator[list[Field]]:
        """The fields, in the shortest runs that fill whole bytes."""
        group = []
        for own in self.fields.values():
            group.append(own)
            if (own.offset + own.bits) % 8 == 0:
                yield group
                group = []


class Headers:
    """Records what the program uses, so generate all code once before keeping any."""

    def __init__(self, program: Json) -> None:
        self.by_name: dict[str, Header] = {}
        self.assigned: set[str] = set()
        """The variables that the code generated so far assigns to."""
        types = {kind["name"]: kind["fields"] for kind in program["header_types"]}
        for number, declared in enumerate(program["headers"]):
            header = self.by_name[declared["name"]] = Header(number, declared["metadata"])
            offset = 0
            for index, (name, bits, *signed) in enumerate(types[declared["header_type"]]):
                if not isinstance(bits, int) or not 0 <= bits <= MAX_FIELD_BITS:
                    raise unsupported(f"varbit fields, such as {declared['name']}.{name}")
                header.fields[name] = Field(f"f{number}_{index}", bits, any(signed), header, offset)
                offset += bits

    def field(self, path: Sequence[str]) -> Field:
        if path[0] == "standard_metadata" and path[1] in _QUEUE_FIELDS:
            raise unsupported(f"standard_metadata.{path[1]}")
        return self.by_name[path[0]].fields[path[1]]

    def standard(self, name: str) -> Field:
        return self.by_name["standard_metadata"].fields[name]

    def bits(self, path: Sequence[str]) -> int:
        return 1 if path[1] == _VALID else self.field(path).bits

    def read(self, path: Sequence[str]) -> Value:
        if path[1] == _VALID:
            return Value(self.by_name[path[0]].valid, 1)
        own = self.field(path)
        own.used = True
        name = own.variable
        if own.lazy:
            name = f"({name} if {name} is not None else ({name} := number({own.raw}, 'big')))"
        return Value(name, None if own.signed else ones(own.bits))

    def read_bits(self, path: Sequence[str]) -> str:
        """As it is on the wire: a signed field in two's complement."""
        return fitted(self.read(path), self.bits(path))

    def write(self, path: Sequence[str], value: Value) -> str:
        own = self.field(path)
        own.used = own.written = True
        self.assigned.add(own.variable)
        code = f"signed({value.code}, {own.bits})" if own.signed else fitted(value, own.bits)
        return f"{own.variable} = {code}"

    def set_valid(self, name: str, valid: bool) -> str:
        self.assigned.add(self.by_name[name].valid)
        return f"{self.by_name[name].valid} = {valid}"

    def clear(self, header: Header) -> Lines:
        used = [own.variable for own in header.fields.values() if own.used]
        self.assigned.update([header.raw, *used])
        zeros = [f"{' = '.join(used)} = 0"] if used else []
        return zeros if header.metadata else [*zeros, f"{header.raw} = {bytes(header.size)!r}"]

    def decode(self, header: Header) -> Lines:
        """Set the header's variables from its raw bytes."""
        layout, targets, after = ">", [], []
        for group in header.groups():
            first, bits = group[0], sum(own.bits for own in group)
            if first.lazy or not any(own.used for own in group):
                layout += f"{bits // 8}x"
                after += [f"{first.variable} = None"] * first.used
                continue
            layout += _STRUCT_CODES.get(bits, f"{bits // 8}s")
            targets.append(first.variable)
            if bits not in _STRUCT_CODES:
                after.append(f"{first.variable} = number({first.variable}, 'big')")
            # The first field holds the whole group until the others have taken their bits.
            for own in reversed(group):
                own.used |= any(other.written for other in group)
                shift = first.offset + bits - own.offset - own.bits
                code = f"{first.variable} >> {shift} & {ones(own.bits):#x}"
                if own.signed:
                    sign = 1 << own.bits - 1
                    after.append(f"{own.variable} = (({code}) ^ {sign:#x}) - {sign:#x}")
                elif own.used and len(group) > 1:
                    after.append(f"{own.variable} = {code}")
        unpack = [f"{', '.join(targets)}, = unpack({layout!r}, {header.raw})"] if targets else []
        return unpack + after

    def encode(self, header: Header) -> list[str]:
        """Expressions for the header's bytes, in order."""
        parts: list[str] = []
        kept_from = 0
        for group in header.groups():
            if not any(own.written for own in group):
                continue
            first, end = group[0], group[-1].offset + group[-1].bits
            if kept_from < first.offset:
                parts.append(header.span(kept_from, first.offset - kept_from))
            kept_from = end
            terms = []
            for own in group:
                own.used = True
                term = f"({own.variable} & {ones(own.bits):#x})" if own.signed else own.variable
                shift = end - own.offset - own.bits
                terms.append(f"{term} << {shift}" if shift else term)
            part = f"({' | '.join(terms)}).to_bytes({(end - first.offset) // 8}, 'big')"
            parts.append(
                f"{first.raw} if {first.variable} is None else {part}" if first.lazy else part
            )
        if kept_from < 8 * header.size:
            parts.append(header.span(kept_from, 8 * header.size - kept_from))
        return parts


def fitted(value: Value, bits: int) -> str:
    if value.top is not None and value.top <= ones(bits):
        return value.code
    return f"({value.code} & {ones(bits):#x})"
