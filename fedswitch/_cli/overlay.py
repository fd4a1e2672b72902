"""The overlay mode's options and commands."""

from collections.abc import Callable

import click

OPTIONS: dict[str, Callable[[Callable[..., None]], Callable[..., None]]] = {}
COMMANDS: list[click.Command] = []
