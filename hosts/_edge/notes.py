"""What the server and a device tell each other over the control channel, as JSON."""

import json
from typing import Any

# From the server. The assignment has the ticket, the seat, the box and the groups of a hello.
ASSIGN = "assign"
# With a bitmap of the chunks that lack this device, to be sent past the boxes.
REPAIR = "repair"

# From a device.
HAS_MODEL = "has model"
READY = "ready"
# Its next hop has acknowledged every chunk. With the round-trip time.
HANDED_OVER = "handed over"
# A transfer gets on, which the server cannot see behind a box.
PROGRESS = "progress"
# It has given up on its box.
DIRECT = "direct"


def pack(kind: str, **fields: object) -> bytes:
    return json.dumps({"kind": kind, **fields}).encode()


def unpack(note: bytes) -> dict[str, Any]:
    """Empty for anything but a note."""
    try:
        fields = json.loads(note)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}
