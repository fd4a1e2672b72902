"""The SLO commands."""

import click

COMMANDS: list[click.Command] = []
