"""The ways in which a round moves its updates.

A mode's module has `serve(round)`, a generator that runs the round at the server and returns its
result, and may have `Part`, a ClientPart that each client makes when the round begins.
"""

from importlib import import_module
from types import ModuleType

from fedswitch._errors import InputError

_MODULES = {
    "switch": "fedswitch.hosts._switch_mode",
    "broadcast": "fedswitch.hosts._broadcast_mode",
    "overlay": "fedswitch.hosts._overlay.mode",
    "hybrid": "fedswitch.hosts._overlay.hybrid",
    "edge": "fedswitch.hosts._edge.mode",
}


def load_mode(name: str) -> ModuleType:
    if name not in _MODULES:
        raise InputError(f"this release has no mode {name!r}, only {', '.join(_MODULES)}")
    return import_module(_MODULES[name])
