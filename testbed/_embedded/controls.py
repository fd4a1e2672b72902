"""Translates the ingress and egress controls: their conditions and tables."""

from collections.abc import Callable

from fedswitch.testbed._embedded.actions import Actions
from fedswitch.testbed._embedded.errors import unsupported
from fedswitch.testbed._embedded.expressions import Expressions
from fedswitch.testbed._embedded.flow import Lines, breakable, choice, nest
from fedswitch.testbed._embedded.headers import Headers, Json


def is_plain_call(table: Json) -> bool:
    """p4c wraps a control's own statements in tables that can only run one action."""
    return not table["key"] and table["default_entry"]["action_entry_const"]


class Controls:
    def __init__(
        self, program: Json, headers: Headers, expressions: Expressions, actions: Actions
    ) -> None:
        self._controls = {control["name"]: control for control in program["pipelines"]}
        self._tables = {t["name"]: t for own in program["pipelines"] for t in own["tables"]}
        self.tables = [table for table in self._tables.values() if not is_plain_call(table)]
        """The generated code calls these table0, table1 and so on."""
        self._headers = headers
        self._expressions = expressions
        self._actions = actions
        for name, table in self._tables.items():
            if table["type"] != "simple":
                raise unsupported(f"action profiles and selectors, as in table {name}")
            if table["support_timeout"]:
                raise unsupported(f"idle timeouts, as in table {name}")

    def lines(self, name: str) -> Lines:
        control = self._controls[name]
        conditions = {own["name"]: own for own in control["conditionals"]}
        successors = {
            **{name: [own["true_next"], own["false_next"]] for name, own in conditions.items()},
            **{own["name"]: list(own["next_tables"].values()) for own in control["tables"]},
        }

        def render(node: str, follow: Callable[[str | None], Lines]) -> Lines:
            if node not in conditions:
                return self._table(self._tables[node], follow)
            test = self._expressions.value(conditions[node]["expression"]).code
            taken, skipped = map(follow, successors[node])
            return choice([(test, taken)], skipped)

        return breakable(nest(control["init_table"], successors, render))

    def _table(self, table: Json, follow: Callable[[str | None], Lines]) -> Lines:
        following = table["next_tables"]
        names = dict(zip(table["action_ids"], table["actions"], strict=True))
        by_hit = "__HIT__" in following or "__MISS__" in following

        def run(action_id: int) -> Lines:
            then = [] if by_hit else follow(following[names[action_id]])
            return self._actions.action(action_id) + then

        if is_plain_call(table):
            default = table["default_entry"]
            arguments = ", ".join(f"{int(text, 16):#x}" for text in default["action_data"])
            lines = [f"arguments = [{arguments}]"] * bool(arguments) + run(default["action_id"])
            return lines + (follow(following.get("__MISS__")) if by_hit else [])

        key = "".join(f"{self._key(part)}, " for part in table["key"])
        lines = [f"action, arguments, hit = table{self.tables.index(table)}[({key})]"]
        if table["with_counters"]:
            lines += choice([("hit", ["hit.packets += 1", "hit.octets += size"])], [])
        *others, last = names
        lines += choice([(f"action == {own:d}", run(own)) for own in others], run(last))
        if by_hit:
            on_hit, on_miss = follow(following.get("__HIT__")), follow(following.get("__MISS__"))
            lines += choice([("hit", on_hit)], on_miss)
        return lines

    def _key(self, part: Json) -> str:
        if part["match_type"] == "lpm" and self._headers.bits(part["target"]) % 8:
            # BMv2 counts such a prefix from the padding, against P4Runtime's specification.
            raise unsupported(f"an LPM key that is not whole bytes, such as {part.get('name')}")
        code = self._headers.read_bits(part["target"])
        return f"{code} & {int(part['mask'], 16):#x}" if part.get("mask") else code
