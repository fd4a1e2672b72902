"""A box's settings. They stand alone so that `--help` needs no NumPy."""

from fedswitch._errors import InputError
from fedswitch.topologies._network import MAX_EDGE_MEMORY_MB

BOX_PORT = 18_000
DEFAULT_MEMORY_MB = 256.0
DEFAULT_FLUSH_SECONDS = 10.0


def memory_bytes(megabytes: float) -> int:
    if not 0 <= megabytes <= MAX_EDGE_MEMORY_MB:
        raise InputError(
            f"a box's memory must be from 0 to {MAX_EDGE_MEMORY_MB:,} MB, not {megabytes:g}"
        )
    return round(megabytes * 1e6)
