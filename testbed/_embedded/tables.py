"""A match-action table's entries, and its lookup."""

from dataclasses import dataclass
from typing import NamedTuple

from fedswitch.testbed._embedded.headers import Json, ones

# P4Runtime's greatest priority wins, and the least in p4c's JSON.
_TOP_PRIORITY = 2**31 - 1
_REMEMBERED_KEYS = 1 << 16

Key = tuple[int, ...]


class Match(NamedTuple):
    fields: tuple[tuple[int, int], ...]
    """A value and a mask for each key field. For a range, its two ends."""
    priority: int = 0


@dataclass
class Entry:
    match: Match
    action: int
    arguments: tuple[int, ...]
    metadata: bytes = b""
    packets: int = 0
    octets: int = 0


class Table(dict[Key, tuple[int, tuple[int, ...], Entry | None]]):
    """Maps a key to its action, arguments and entry. As a dictionary it holds recent answers."""

    def __init__(self, declared: Json, key_bits: list[int]) -> None:
        self.declared = declared
        self.entries: dict[Match, Entry] = {}
        self._ranges = [part["match_type"] == "range" for part in declared["key"]]
        # By masks, and then by the values under them, so a lookup tries each set of masks once.
        self._index: dict[Key, dict[Key, dict[Match, Entry]]] = {}
        self.set_default(None)
        ranked = declared["match_type"] in ("ternary", "range")
        for given in declared.get("entries", ()):
            fields = tuple(map(_declared_field, given["match_key"], key_bits))
            match = Match(fields, _TOP_PRIORITY - given["priority"] if ranked else 0)
            self.put(_declared_entry(match, given["action_entry"]))

    def set_default(self, entry: Entry | None) -> None:
        """None restores the program's own."""
        self.default = entry or _declared_entry(Match(()), self.declared["default_entry"])
        self.clear()

    def put(self, entry: Entry) -> None:
        masks, values = self._place(entry.match)
        self.entries[entry.match] = entry
        self._index.setdefault(masks, {}).setdefault(values, {})[entry.match] = entry
        self.clear()

    def remove(self, match: Match) -> None:
        masks, values = self._place(match)
        del self.entries[match], self._index[masks][values][match]
        if not self._index[masks][values]:
            del self._index[masks][values]
        if not self._index[masks]:
            del self._index[masks]
        self.clear()

    def __missing__(self, key: Key) -> tuple[int, tuple[int, ...], Entry | None]:
        candidates = (
            ((match.priority, masks), entry)
            for masks, by_values in self._index.items()
            for match, entry in by_values.get(tuple(map(int.__and__, key, masks)), {}).items()
            if all(
                low <= value <= high
                for value, (low, high), ranged in zip(key, match.fields, self._ranges, strict=True)
                if ranged
            )
        )
        # Without priorities, the greater mask is the longer prefix.
        hit = max(candidates, key=lambda candidate: candidate[0], default=(None, None))[1]
        if len(self) >= _REMEMBERED_KEYS:
            self.clear()
        entry = hit or self.default
        answer = self[key] = (entry.action, entry.arguments, hit)
        return answer

    def _place(self, match: Match) -> tuple[Key, Key]:
        fields = [(0, 0) if r else own for own, r in zip(match.fields, self._ranges, strict=True)]
        return tuple(mask for _, mask in fields), tuple(value & mask for value, mask in fields)


def prefix_mask(length: int, bits: int) -> int:
    return ones(length) << bits - length


def _declared_entry(match: Match, call: Json) -> Entry:
    return Entry(match, call["action_id"], tuple(int(text, 16) for text in call["action_data"]))


def _declared_field(given: Json, bits: int) -> tuple[int, int]:
    if given["match_type"] == "range":
        return int(given["start"], 16), int(given["end"], 16)
    mask = int(given["mask"], 16) if "mask" in given else ones(bits)
    if given["match_type"] == "lpm":
        mask = prefix_mask(given["prefix_length"], bits)
    return int(given["key"], 16) & mask, mask
