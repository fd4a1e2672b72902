"""Copies of the program with one thing changed."""

import shutil
from pathlib import Path

from fedswitch.p4src._compile import compile_program

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "p4src"


def edited(folder, name, old, new):
    source = shutil.copytree(SOURCE, folder / "p4src")
    text = (source / name).read_text()
    assert old in text
    (source / name).write_text(text.replace(old, new))
    return source


def without_the_disjointness_test(folder):
    """The compiled folder of a program that adds a duplicate to the sum."""
    source = edited(
        folder, "aggregation.p4", "disjoint = (held & hdr.clients.set) == 0", "disjoint = true"
    )
    compile_program(source, source / "compiled")
    return source / "compiled"
