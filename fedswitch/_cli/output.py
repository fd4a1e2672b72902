"""How every command prints its result."""

import json
from collections.abc import Mapping

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def show(as_json: bool, result: Mapping[str, object], text: str) -> None:
    click.echo(json.dumps(result, allow_nan=False) if as_json else text)
