"""Translates expressions. As in BMv2, they work on whole numbers, and p4c adds the masks."""

from fedswitch.testbed._embedded.errors import unsupported
from fedswitch.testbed._embedded.headers import Headers, Json, Value, ones
from fedswitch.testbed._embedded.runtime import HASHES

_TESTS = {"==", "!=", "<", "<=", ">", ">=", "and", "or"}
_ARITHMETIC = {"+", "-", "*", "&", "|", "^", ">>"}
_CASTS = {"two_comp_mod", "sat_cast", "usat_cast"}


class Expressions:
    def __init__(self, program: Json, headers: Headers) -> None:
        self.parameter_bits: list[int] = []
        """Those of the action that is being translated."""
        self._headers = headers
        self._calculations = {own["name"]: own for own in program["calculations"]}

    def value(self, node: Json) -> Value:
        if "op" in node:
            return self._operation(node)
        kind, content = node["type"], node["value"]
        if kind == "expression":
            return self.value(content)
        if kind == "field":
            return self._headers.read(content)
        if kind in ("hexstr", "bool"):
            return constant(int(content, 16) if kind == "hexstr" else int(content))
        if kind in ("runtime_data", "local"):
            return Value(f"arguments[{content:d}]", ones(self.parameter_bits[content]))
        if kind == "lookahead":
            return Value(f"peek(frame, at, {content[0]:d}, {content[1]:d})", ones(content[1]))
        raise unsupported(f"{kind} in an expression")

    def hash(self, name: str) -> Value:
        calculation = self._calculations[name]
        if calculation["algo"] not in HASHES:
            raise unsupported(f"the hash algorithm {calculation['algo']}")
        parts = []
        for source in calculation["input"]:
            if source["type"] == "hexstr":
                parts.append(f"({int(source['value'], 16):#x}, {source['bitwidth']:d})")
            elif source["type"] == "field":
                path = source["value"]
                part = f"({self._headers.read_bits(path)}, {self._headers.bits(path)})"
                header = self._headers.by_name[path[0]]
                parts.append(part if header.metadata else f"{part} if {header.valid} else (0, 0)")
            else:
                raise unsupported(f"a hash over a {source['type']}")
        return Value(f"{calculation['algo']}(packed([{', '.join(parts)}]))", ones(64))

    def _operation(self, node: Json) -> Value:
        operator, right = node["op"], self.value(node["right"])
        # Python's booleans are numbers already.
        if operator == "b2d" or (operator == "d2b" and right.top == 1):
            return right
        if operator == "d2b":
            return Value(f"({right.code} != 0)", 1)
        if operator == "not":
            return Value(f"(not {right.code})", 1)
        if operator == "~" or (operator == "-" and not node["left"]):
            return Value(f"({operator}{right.code})")
        if operator not in {*_TESTS, *_ARITHMETIC, *_CASTS, "<<", "?"}:
            raise unsupported(f"the operator {operator}")
        left = self.value(node["left"])
        if operator == "?":
            code = f"({left.code} if {self.value(node['cond']).code} else {right.code})"
            return Value(code, _top("|", left.top, right.top))
        if operator in _CASTS:
            return Value(f"{operator}({left.code}, {right.code})")
        if operator == "<<" and node["right"].get("type") != "hexstr":
            return Value(f"shifted({left.code}, {right.code})")
        if operator == "&" and _keeps_all(node["right"], left.top):
            return left
        return Value(f"({left.code} {operator} {right.code})", _top(operator, left.top, right.top))


def constant(number: int) -> Value:
    return Value(f"{number:#x}", number) if number >= 0 else Value(f"({number:#x})")


def _keeps_all(mask: Json, top: int | None) -> bool:
    if mask.get("type") != "hexstr" or top is None:
        return False
    return not ones(top.bit_length()) & ~int(mask["value"], 16)


def _top(operator: str, left: int | None, right: int | None) -> int | None:
    if operator in _TESTS:
        return 1
    if operator == "&":
        return min((top for top in (left, right) if top is not None), default=None)
    if operator == ">>":
        return left
    if left is None or right is None or operator not in "+|^":
        return None
    return left + right if operator == "+" else ones(max(left, right).bit_length())
