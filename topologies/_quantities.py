"""Numbers as topology files write them, with or without a unit."""

import re
from collections.abc import Mapping

MS_PER_UNIT = {"": 1.0, "s": 1e3, "ms": 1.0, "us": 1e-3, "μs": 1e-3, "ns": 1e-6}
NO_UNIT = {"": 1.0}
A_DELAY = 'a delay such as 5, "5ms" or "100us"'

_QUANTITY = re.compile(r"([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?)\s*([a-zμ]*)")


def parse_quantity(text: str, units: Mapping[str, float]) -> float | None:
    """The number times its unit's factor, or None if the text is anything else."""
    match = _QUANTITY.fullmatch(text.strip().casefold())
    return float(match[1]) * units[match[2]] if match and match[2] in units else None
