"""Writes a file so that a crash leaves the old one or the new one, whole."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fedswitch._errors import InputError


def check_writable(path: Path) -> None:
    """For use before a long run."""
    if path.is_dir():
        raise InputError(f"{path}: it is a folder")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"{path}: {path.parent} is not a folder that can be written to")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as device:
                yield device
            return
        target = path.resolve()
        with tempfile.TemporaryDirectory(prefix=".fedswitch-", dir=target.parent) as scratch:
            with Path(scratch, "draft").open("wb") as draft:
                yield draft
                draft.flush()
                os.fsync(draft.fileno())
            Path(draft.name).replace(target)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error
