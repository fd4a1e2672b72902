"""Translates the parser. It leaves the payload's offset in `at`."""

from collections.abc import Callable

from fedswitch.testbed._embedded.actions import Actions
from fedswitch.testbed._embedded.errors import unsupported
from fedswitch.testbed._embedded.expressions import Expressions, constant
from fedswitch.testbed._embedded.flow import Lines, breakable, choice, indent, nest
from fedswitch.testbed._embedded.headers import Headers, Json, Value


class Parser:
    def __init__(
        self, program: Json, headers: Headers, expressions: Expressions, actions: Actions
    ) -> None:
        (self._parser,) = program["parsers"]
        self._states = {state["name"]: state for state in self._parser["parse_states"]}
        self._too_short = constant(dict(program["errors"])["PacketTooShort"])
        self._headers = headers
        self._expressions = expressions
        self._actions = actions

    def lines(self) -> Lines:
        successors = {
            name: [*(case["next_state"] for case in _cases(state)), _default(state)]
            for name, state in self._states.items()
        }
        states = breakable(nest(self._parser["init_state"], successors, self._state))
        failed = [self._error(self._too_short)]
        return ["at = 0", "try:", *indent(states), "except TooShort:", *indent(failed)]

    def _error(self, code: Value) -> str:
        return self._headers.write(("standard_metadata", "parser_error"), code)

    def _state(self, name: str, follow: Callable[[str | None], Lines]) -> Lines:
        state = self._states[name]
        lines = [line for step in state["parser_ops"] for line in self._step(step)]
        # Neighbouring cases that lead to the same state share a branch.
        branches: list[tuple[list[str], str | None]] = []
        for case in _cases(state):
            if not branches or branches[-1][1] != case["next_state"]:
                branches.append(([], case["next_state"]))
            value, mask = int(case["value"], 16), case["mask"] and int(case["mask"], 16)
            test = f"key == {value:#x}" if mask is None else f"key & {mask:#x} == {value & mask:#x}"
            branches[-1][0].append(test)
        if branches:
            lines.append(f"key = {self._key(state['transition_key'])}")
        cases = [(" or ".join(tests), follow(target)) for tests, target in branches]
        return lines + choice(cases, follow(_default(state)))

    def _key(self, parts: list[Json]) -> str:
        """Each part takes whole bytes."""
        terms, shift = [], 0
        for part in reversed(parts):
            if part["type"] == "field":
                code = self._headers.read_bits(part["value"])
                bits = self._headers.bits(part["value"])
            else:
                code, bits = self._expressions.value(part).code, part["value"][1]
            terms.append(f"{code} << {shift:d}" if shift else code)
            shift += -(-bits // 8) * 8
        return " | ".join(terms)

    def _step(self, step: Json) -> Lines:
        operation, parameters = step["op"], step["parameters"]
        if operation == "extract" and parameters[0]["type"] == "regular":
            header = self._headers.by_name[parameters[0]["value"]]
            return [
                f"if size < at + {header.size}: raise TooShort",
                f"{header.raw} = frame[at:(at := at + {header.size})]",
                self._headers.set_valid(parameters[0]["value"], True),
                *self._headers.decode(header),
            ]
        if operation == "set":
            return self._actions.primitive(step | {"op": "assign"})
        if operation == "primitive":
            return self._actions.primitive(parameters[0])
        if operation == "verify":
            condition, error = map(self._expressions.value, parameters)
            return choice([(f"not {condition.code}", [self._error(error), "break"])], [])
        raise unsupported(f"the parser operation {operation}")


def _cases(state: Json) -> list[Json]:
    return [case for case in state["transitions"] if not _is_default(case)]


def _default(state: Json) -> str | None:
    """Without one, BMv2 accepts the packet."""
    return next((case["next_state"] for case in state["transitions"] if _is_default(case)), None)


def _is_default(case: Json) -> bool:
    # Older releases of p4c write it as the value.
    return "default" in (case.get("type"), case.get("value"))
