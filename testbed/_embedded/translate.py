"""Turns p4c's JSON into one Python function, which takes a frame through v1model's steps."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from fedswitch.testbed._embedded import runtime
from fedswitch.testbed._embedded.actions import DROP_PORT, Actions
from fedswitch.testbed._embedded.controls import Controls
from fedswitch.testbed._embedded.errors import invalid, unsupported
from fedswitch.testbed._embedded.expressions import Expressions, constant
from fedswitch.testbed._embedded.flow import Lines, choice, indent
from fedswitch.testbed._embedded.headers import Headers, Json, Value
from fedswitch.testbed._embedded.parser import Parser

Process = Callable[[int, bytes], list[tuple[int, bytes]]]

MAX_COUNTER_CELLS = 1 << 20
_REPLICATION = 5
_ABSENT = {
    "header_stacks": "header stacks",
    "header_unions": "header unions",
    "parse_vsets": "value sets",
    "meter_arrays": "meters",
    "learn_lists": "digests",
    "extern_instances": "externs",
}


@dataclass(frozen=True)
class Translation:
    program: Json
    tables: list[Json]
    key_bits: list[list[int]]
    bind: Callable[..., Process]
    """Takes a device's tables, registers, packet and byte counters, groups and clock."""


@lru_cache(maxsize=4)
def translate(text: bytes) -> Translation:
    try:
        return _translate(json.loads(text))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise invalid(f"the pipeline is not p4c's JSON for v1model: {error!r}") from error
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise unsupported("statements or expressions nested this deep") from error


def _translate(program: Json) -> Translation:
    for section, name in _ABSENT.items():
        if program.get(section):
            raise unsupported(f"{name}, such as {program[section][0]['name']}")
    if sum(counter.get("size", 0) for counter in program["counter_arrays"]) > MAX_COUNTER_CELLS:
        raise unsupported(f"over {MAX_COUNTER_CELLS:,} counter cells")
    switch = _Switch(program)
    # The first pass finds the fields that the program uses.
    switch.lines()
    tables = switch.controls.tables
    counters = len(program["counter_arrays"])
    counts = {
        "table": len(tables),
        "register": len(program["register_arrays"]),
        "packets": counters,
        "octets": counters,
    }
    body = [
        *(f"{name}{n} = {name}[{n}]" for name, count in counts.items() for n in range(count)),
        "def process(port, frame):",
        *indent(switch.lines()),
        "return process",
    ]
    source = "\n".join([f"def bind({', '.join(counts)}, groups, clock):", *indent(body)])
    names: dict[str, Any] = dict(runtime.NAMES)
    exec(compile(source, "<translated P4>", "exec"), names)
    key_bits = [[switch.headers.bits(part["target"]) for part in table["key"]] for table in tables]
    return Translation(program, tables, key_bits, names["bind"])


class _Switch:
    def __init__(self, program: Json) -> None:
        self._program = program
        self.headers = Headers(program)
        self._expressions = Expressions(program, self.headers)
        self._actions = Actions(program, self.headers, self._expressions)
        self._parser = Parser(program, self.headers, self._expressions, self._actions)
        self.controls = Controls(program, self.headers, self._expressions, self._actions)

    def lines(self) -> Lines:
        headers = self.headers
        group, spec = (self._get(name) for name in ("mcast_grp", "egress_spec"))
        lines = ["size = length = len(frame)"]
        for header in headers.by_name.values():
            lines += [f"{header.valid} = {bool(header.metadata)}", *headers.clear(header)]
        lines += [
            *self._give("ingress_port", Value("port", DROP_PORT)),
            *self._give("packet_length", Value("size")),
            *self._give("ingress_global_timestamp", Value("int(clock() * 1e6)")),
            *self._parser.lines(),
            *self._checksums("verify"),
            *self.controls.lines("ingress"),
            f"if {group}:",
            f" copies = groups.get({group}, ())",
            *indent(self._give("instance_type", constant(_REPLICATION))),
            f"elif {spec} == {DROP_PORT}:",
            " return []",
            "else:",
            f" copies = (({spec}, 0),)",
        ]
        headers.assigned = {"length"}
        egress = self._egress(spec)
        # Each copy starts from what ingress left.
        changed = ", ".join(sorted(headers.assigned))
        return [
            *lines,
            f"saved = {changed}",
            "outputs = []",
            "for port, instance in copies:",
            *indent([f"{changed} = saved", *egress]),
            "return outputs",
        ]

    def _egress(self, spec: str) -> Lines:
        (deparser,) = self._program["deparsers"]
        lines = [
            *self._give("egress_port", Value("port", DROP_PORT)),
            *self._give("egress_rid", Value("instance")),
            *self._give("egress_spec", constant(0)),
            *self._give("packet_length", Value("length")),
            *self._give("egress_global_timestamp", Value("int(clock() * 1e6)")),
            *self.controls.lines("egress"),
            f"if {spec} == {DROP_PORT}: continue",
            *self._checksums("update"),
            "parts = []",
        ]
        if deparser.get("primitives"):
            raise unsupported("statements in the deparser")
        for header in (self.headers.by_name[name] for name in deparser["order"]):
            parts = "".join(f"{part}, " for part in self.headers.encode(header))
            lines.append(f"if {header.valid}: parts += ({parts})")
        return [*lines, "parts.append(frame[at:])", "outputs.append((port, b''.join(parts)))"]

    def _checksums(self, step: str) -> Lines:
        lines = []
        for checksum in self._program["checksums"]:
            if not checksum[step]:
                continue
            target = checksum["target"]
            condition = self._expressions.value(checksum["if_cond"]).code
            digest = self._expressions.hash(checksum["calculation"])
            body = [self.headers.write(target, digest)] if step == "update" else []
            if step == "verify":
                condition += f" and {digest.code} != {self.headers.read_bits(target)}"
                body = self._give("checksum_error", constant(1))
            lines += choice(
                [(f"{self.headers.by_name[target[0]].valid} and {condition}", body)], []
            )
        return lines

    def _get(self, name: str) -> str:
        return self.headers.read(("standard_metadata", name)).code

    def _give(self, name: str, value: Value) -> Lines:
        used = self.headers.standard(name).used
        return [self.headers.write(("standard_metadata", name), value)] if used else []
