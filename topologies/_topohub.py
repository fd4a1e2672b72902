"""Reads the Topology Zoo and SNDlib networks that the topohub package ships."""

import logging
from collections.abc import Iterable
from importlib.resources import files
from itertools import count

import topohub

from fedswitch._errors import InputError
from fedswitch.topologies._draft import Draft, DraftLink
from fedswitch.topologies._names import suggestion
from fedswitch.topologies._network import Switch

log = logging.getLogger(__name__)

FIBRE_KM_PER_MS = 200.0
ASSUMED_DELAY_MS = 1.0


def read_zoo(source: str, name: str) -> Draft:
    return _read(source, "topozoo", name)


def read_sndlib(source: str, name: str) -> Draft:
    return _read(source, "sndlib", name)


def catalogue(group: str) -> list[str]:
    entries = (entry.name for entry in (files("topohub") / "data" / group).iterdir())
    return sorted(entry.removesuffix(".json") for entry in entries if entry.endswith(".json"))


def _read(source: str, group: str, name: str) -> Draft:
    known = {entry.casefold(): entry for entry in catalogue(group)}
    if name.casefold() not in known:
        hint = suggestion(name, known.values()) or "; https://www.topohub.org lists them"
        raise InputError(f"{source}: no such network{hint}")
    graph = topohub.get(f"{group}/{known[name.casefold()]}")
    nodes = graph["nodes"]
    labels = _unique_names(node["name"] for node in nodes)
    names = {node["id"]: label for node, label in zip(nodes, labels, strict=True)}
    # topohub takes every position for degrees, but whole numbers throughout are a drawing's pixels.
    drawn = all(float(value).is_integer() for node in nodes for value in node["pos"])
    if drawn:
        log.warning(
            "%s: its coordinates are not geographic, so every link gets a delay of %g ms",
            source,
            ASSUMED_DELAY_MS,
        )
    links = [
        DraftLink(
            f"link {number}",
            names[edge["source"]],
            names[edge["target"]],
            delay_ms=ASSUMED_DELAY_MS if drawn else edge["dist"] / FIBRE_KM_PER_MS,
        )
        for number, edge in enumerate(graph["edges"], 1)
    ]
    return Draft(source, {label: Switch(label) for label in labels}, links=links)


def _unique_names(labels: Iterable[str]) -> list[str]:
    """Number the repeats (London, London-2), and drop commas, which separate names in options."""
    plain = [" ".join(label.replace(",", " ").split()) or "unnamed" for label in labels]
    reserved = set(plain)
    names: dict[str, None] = {}
    for label in plain:
        numbered = (f"{label}-{n}" for n in count(2) if f"{label}-{n}" not in reserved)
        name = next(numbered) if label in names else label
        reserved.add(name)
        names[name] = None
    return list(names)
