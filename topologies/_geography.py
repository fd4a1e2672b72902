"""From places on Earth to link delays."""

import math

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
