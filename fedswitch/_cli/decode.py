"""`decode`: our packets in a capture, one to a line."""

from itertools import groupby, islice
from pathlib import Path
from typing import Any

import click

from fedswitch._cli.output import json_option, show


@click.command()
@click.argument("capture", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--link", metavar="TEXT", help="Only links whose name contains this.")
@click.option("--count", type=click.IntRange(1), metavar="N", help="Stop after N packets.")
@json_option
def decode(capture: Path, link: str | None, count: int | None, as_json: bool) -> None:
    """List the fedswitch packets in CAPTURE, from --pcap, tcpdump or Wireshark."""
    from fedswitch._wire.decoding import read_capture

    packets = islice(read_capture(capture, link), count)
    if as_json:
        show(as_json, {"packets": list(packets)}, "")
        return
    start = None
    for packet in packets:
        start = packet["time"] if start is None else start
        click.echo(f"{packet['time'] - start:10.6f}  {_line(packet)}")
    if start is None:
        click.echo(f"{capture} has no fedswitch packets{' on such a link' * bool(link)}.", err=True)


def _line(packet: dict[str, Any]) -> str:
    # A capture's names are anyone's text, and must not steer the terminal.
    link = "".join(letter if letter.isprintable() else "?" for letter in packet["link"])
    words = [f"[{link}]"] * bool(link)
    words += [f"{packet['source']} > {packet['destination']}", packet["kind"]]
    words += [f"{key} {packet[key]}" for key in ("job", "round", "chunk", "limit") if key in packet]
    words += [f"{key} {packet[key]}" for key in ("attempt", "flags") if packet.get(key)]
    if packet.get("clients"):
        words.append(f"clients {_ranges(packet['clients'])}")
    return " ".join(words)


def _ranges(seats: list[int]) -> str:
    runs = (list(run) for _, run in groupby(enumerate(seats), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0][1]}-{run[-1][1]}" if run[1:] else str(run[0][1]) for run in runs)
