"""How each `--mode` sets up a testbed. A mode is a function and one line here."""

import inspect
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedswitch._errors import InputError

if TYPE_CHECKING:
    from fedswitch.testbed._modes.setup import Placing, Setup
    from fedswitch.topologies._network import Network

# Each takes the network, the placing and its own options as keywords, and returns a Setup.
MODES = {
    "switch": "fedswitch.testbed._modes.switched:switch",
    "direct": "fedswitch.testbed._modes.switched:direct",
    "overlay": "fedswitch.testbed._modes.overlay:overlay",
    "hybrid": "fedswitch.testbed._modes.overlay:hybrid",
    "edge": "fedswitch.testbed._modes.edge:edge",
    "auto": "fedswitch.testbed._modes.auto:auto",
}


def set_up(
    mode: str, network: "Network", placing: "Placing", options: Mapping[str, Any]
) -> "Setup":
    """An option that is None was not given."""
    if mode not in MODES:
        raise InputError(f"there is no mode {mode!r}, only {', '.join(MODES)}")
    module, name = MODES[mode].split(":")
    function = getattr(import_module(module), name)
    given = {option: value for option, value in options.items() if value is not None}
    if unknown := given.keys() - list(inspect.signature(function).parameters)[2:]:
        option = min(unknown)
        raise InputError(f"the option {option.replace('_', '-')} does not apply to --mode {mode}")
    setup: Setup = function(network, placing, **given)
    return setup
