"""How users write where a host or controller listens, and what a numbered client is called."""

import ipaddress

from fedswitch._errors import InputError


def parse_address(text: str, default_port: int | None) -> tuple[str, int]:
    host, _, port = text.strip().partition(":")
    ip = "127.0.0.1" if host.lower() == "localhost" else host
    try:
        address = str(ipaddress.IPv4Address(ip)), int(port or str(default_port))
    except ValueError:
        shape = "an IPv4 address or IP:PORT" if default_port else "an IPv4 address as IP:PORT"
        raise InputError(f"expected {shape}, not {text!r}") from None
    if not 0 <= address[1] < 1 << 16:
        raise InputError(f"{port} is not a port")
    return address


def parse_grpc_address(text: str) -> str:
    return text if text.startswith("unix:") else "{}:{}".format(*parse_address(text, None))


def client_name(index: int) -> str:
    return f"#{index}"
