"""`--mode`, with the placement options and each mode's own."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import click

from fedswitch._cli import edge, overlay
from fedswitch._cli.network import plan_options
from fedswitch.testbed._modes import MODES, set_up

_Command = Callable[..., None]

# By the keyword that the mode takes. Each option's default is None, which means not given.
_MODE_OPTIONS: Mapping[str, Callable[[_Command], _Command]] = overlay.OPTIONS | edge.OPTIONS


def mode_options(command: _Command) -> _Command:
    """Goes below `network_options`. The command receives `setup` in place of `network`."""

    @click.option(
        "--mode",
        type=click.Choice(list(MODES)),
        default="switch",
        help="Where updates are summed. direct sums only at the server, as the baseline.",
    )
    @plan_options
    @functools.wraps(command)
    def with_setup(*args: Any, mode: str, **given: Any) -> None:
        from fedswitch.testbed._modes.setup import Placing

        placing = Placing(*(given.pop(name) for name in ("budget", "placement", "aggregators")))
        own = {name: given.pop(name) for name in _MODE_OPTIONS}
        command(*args, setup=set_up(mode, given.pop("network"), placing, own), **given)

    for option in _MODE_OPTIONS.values():
        option(with_setup)
    return with_setup
