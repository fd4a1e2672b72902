"""The options and commands of asynchronous SGD."""

from collections.abc import Callable

import click

COMMANDS: list[click.Command] = []


def algorithm_options(command: Callable[..., None]) -> Callable[..., None]:
    return command
