"""From places on Earth to link delays."""

import math
from collections.abc import Sequence

from fedswitch.topologies._network import Position

FIBRE_KM_PER_MS = 200.0
_EARTH_RADIUS_KM = 6371.0


def unit_vector(position: Position) -> tuple[float, float, float]:
    longitude, latitude = map(math.radians, position)
    ring = math.cos(latitude)
    return ring * math.cos(longitude), ring * math.sin(longitude), math.sin(latitude)


def fibre_delay_ms(a: Position, b: Position) -> float:
    """One way, along the great circle."""
    chord = math.dist(unit_vector(a), unit_vector(b))
    return 2 * math.asin(min(chord / 2, 1.0)) * _EARTH_RADIUS_KM / FIBRE_KM_PER_MS


def is_on_earth(position: Position) -> bool:
    return -180 <= position[0] <= 360 and -90 <= position[1] <= 90


def midpoint(positions: Sequence[Position]) -> Position:
    """On the sphere, so that it is right across the date line too."""
    x, y, z = map(math.fsum, zip(*map(unit_vector, positions), strict=True))
    return math.degrees(math.atan2(y, x)), math.degrees(math.atan2(z, math.hypot(x, y)))
