"""Translates actions, one primitive after another."""

from collections.abc import Callable

from fedswitch.testbed._embedded.errors import unsupported
from fedswitch.testbed._embedded.expressions import Expressions, constant
from fedswitch.testbed._embedded.flow import Lines, choice, nest
from fedswitch.testbed._embedded.headers import Headers, Json, Value, fitted, ones

DROP_PORT = 511
_JUMPS = ("_jump", "_jump_if_zero")


class Actions:
    def __init__(self, program: Json, headers: Headers, expressions: Expressions) -> None:
        self._headers = headers
        self._expressions = expressions
        self._value = expressions.value
        self._actions = {action["id"]: action for action in program["actions"]}
        self._registers = _numbered(program["register_arrays"])
        self._counters = _numbered(program["counter_arrays"])
        self._primitives: dict[str, Callable[..., Lines]] = {
            "assign": self._assign,
            "assign_header": self._assign_header,
            "add_header": self._add_header,
            "remove_header": self._remove_header,
            "count": self._count,
            "exit": lambda: ["break"],
            "mark_to_drop": self._mark_to_drop,
            "modify_field_with_hash_based_offset": self._hash,
            "register_read": self._register_read,
            "register_write": self._register_write,
        }

    def action(self, action_id: int) -> Lines:
        """It finds its parameters in `arguments`."""
        action = self._actions[action_id]
        self._expressions.parameter_bits = [own["bitwidth"] for own in action["runtime_data"]]
        steps = action["primitives"]

        def after(index: int) -> list[int | None]:
            step = steps[index]
            targets = [] if step["op"] == "_jump" else [index + 1]
            if step["op"] in _JUMPS:
                targets.append(int(step["parameters"][-1]["value"], 16))
            return [target if target < len(steps) else None for target in targets]

        def render(index: int, follow: Callable[[int | None], Lines]) -> Lines:
            step = steps[index]
            if step["op"] == "_jump_if_zero":
                taken, skipped = map(follow, after(index))
                return choice([(self._value(step["parameters"][0]).code, taken)], skipped)
            return [] if step["op"] == "_jump" else self.primitive(step)

        successors = {index: after(index) for index in range(len(steps))}
        return nest(0 if steps else None, successors, render)

    def primitive(self, step: Json) -> Lines:
        if step["op"] not in self._primitives:
            raise unsupported(f"the primitive {step['op']}")
        return self._primitives[step["op"]](*step["parameters"])

    def _assign(self, target: Json, source: Json) -> Lines:
        return [self._write(target, self._value(source))]

    def _write(self, target: Json, value: Value) -> str:
        if target["type"] != "field":
            raise unsupported(f"assigning to a {target['type']}")
        return self._headers.write(target["value"], value)

    def _assign_header(self, target: Json, source: Json) -> Lines:
        headers, to, origin = self._headers, target["value"], source["value"]
        copy = [
            headers.write((to, name), headers.read((origin, name)))
            for name in headers.by_name[to].fields
        ]
        valid = [*copy, headers.set_valid(to, True)]
        return choice([(headers.by_name[origin].valid, valid)], [headers.set_valid(to, False)])

    def _add_header(self, target: Json) -> Lines:
        headers, header = self._headers, self._headers.by_name[target["value"]]
        added = [*headers.clear(header), headers.set_valid(target["value"], True)]
        return choice([(f"not {header.valid}", [*added, f"length += {header.size}"])], [])

    def _remove_header(self, target: Json) -> Lines:
        header = self._headers.by_name[target["value"]]
        removed = [self._headers.set_valid(target["value"], False), f"length -= {header.size}"]
        return choice([(header.valid, removed)], [])

    def _mark_to_drop(self, _: Json) -> Lines:
        return [
            self._headers.write(("standard_metadata", "egress_spec"), constant(DROP_PORT)),
            self._headers.write(("standard_metadata", "mcast_grp"), constant(0)),
        ]

    def _hash(self, target: Json, base: Json, calculation: Json, size: Json) -> Lines:
        digest = self._expressions.hash(calculation["value"]).code
        code = f"({digest} % ({self._value(size).code} or 1) + {self._value(base).code})"
        return [self._write(target, Value(code))]

    def _count(self, array: Json, index: Json) -> Lines:
        number, counter = self._counters[array["value"]]
        at = self._value(index)
        lines = [f"packets{number}[{at.code}] += 1", f"octets{number}[{at.code}] += size"]
        return _within(counter, at, lines)

    def _register_read(self, target: Json, array: Json, index: Json) -> Lines:
        number, register = self._registers[array["value"]]
        at = self._value(index)
        cell = Value(f"register{number}.get({at.code}, 0)", ones(register["bitwidth"]))
        return _within(register, at, [self._write(target, cell)])

    def _register_write(self, array: Json, index: Json, source: Json) -> Lines:
        number, register = self._registers[array["value"]]
        at, value = self._value(index), fitted(self._value(source), register["bitwidth"])
        return _within(register, at, [f"register{number}[{at.code}] = {value}"])


def _numbered(arrays: list[Json]) -> dict[str, tuple[int, Json]]:
    return {array["name"]: (number, array) for number, array in enumerate(arrays)}


def _within(array: Json, index: Value, lines: Lines) -> Lines:
    """An index past the end does nothing."""
    if index.top is not None and index.top < array["size"]:
        return lines
    return choice([(f"{index.code} < {array['size']:d}", lines)], [])
