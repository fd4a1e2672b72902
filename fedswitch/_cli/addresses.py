"""Checks for options that hold an address."""

import ipaddress
from collections.abc import Callable

import click


def ip_and_port(
    default_port: int | None,
) -> Callable[[click.Context, click.Parameter, str | None], tuple[str, int] | None]:
    def parse(
        context: click.Context, option: click.Parameter, text: str | None
    ) -> tuple[str, int] | None:
        if text is None:
            return None
        host, _, port = text.partition(":")
        ip = "127.0.0.1" if host.lower() == "localhost" else host
        try:
            address = str(ipaddress.IPv4Address(ip)), int(port or str(default_port))
        except ValueError:
            raise click.BadParameter(f"expected an IPv4 address as IP:PORT, not {text!r}") from None
        if not 0 <= address[1] < 1 << 16:
            raise click.BadParameter(f"{port} is not a port")
        return address

    return parse


def grpc_address(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    if text is None or text.startswith("unix:"):
        return text
    address = ip_and_port(None)(context, option, text)
    return address and "{}:{}".format(*address)
