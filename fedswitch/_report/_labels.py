"""Puts as many names beside their switches as can be read."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from fedswitch._report._layout import WIDTH, Point

_MAX_SPARSE_SWITCHES = 100
_MAX_CROWDED_LABELS = 25
_MAX_TRIED = 300
# The browser chooses the font, so these are estimates for 12 px.
_CHARACTER_WIDTH = 6.8
_LINE_HEIGHT = 14

_Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Spot:
    text: str
    at: Point
    radius: float
    busy: bool
    """In a crowded drawing, only a busy switch is labelled or kept clear."""


@dataclass(frozen=True)
class Label:
    text: str
    at: Point


def place_labels(spots: Sequence[Spot]) -> list[Label]:
    """Each takes the first free side of its switch. The first is placed even if none is free."""
    crowded = len(spots) > _MAX_SPARSE_SWITCHES
    spots = [spot for spot in spots if spot.busy or not crowded][:_MAX_TRIED]
    taken = [_box(spot.at, 2 * spot.radius, 2 * spot.radius) for spot in spots]
    labels: list[Label] = []
    for spot in spots:
        width = _width(spot.text)
        sides = [at for at in _sides(spot, width) if width / 2 <= at[0] <= WIDTH - width / 2]
        free = (at for at in sides if _is_free(_box(at, width, _LINE_HEIGHT), taken))
        if at := next(free, None if labels else sides[0]):
            room = 24 if crowded else 2
            taken.append(_box(at, width + room, _LINE_HEIGHT + room))
            labels.append(Label(spot.text, at))
        if crowded and len(labels) == _MAX_CROWDED_LABELS:
            break
    return labels


def _width(text: str) -> float:
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return _CHARACTER_WIDTH * (len(text) + wide)


def _sides(spot: Spot, width: float) -> list[Point]:
    (x, y), clear = spot.at, spot.radius + 3
    across, down = clear + width / 2, clear + _LINE_HEIGHT / 2
    steps = ((0, down), (across, 0), (-across, 0), (0, -down))
    return [(round(x + right), round(y + below)) for right, below in steps]


def _box(centre: Point, width: float, height: float) -> _Box:
    x, y = centre
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _is_free(box: _Box, taken: Sequence[_Box]) -> bool:
    left, top, right, bottom = box
    return not any(left < b[2] and b[0] < right and top < b[3] and b[1] < bottom for b in taken)
