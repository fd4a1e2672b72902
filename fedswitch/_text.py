"""Reads a text file of the user's, up to a size limit."""

import io
from pathlib import Path

from fedswitch._errors import InputError


def read_text(path: Path, max_mib: int) -> str:
    """UTF-8 with or without a byte-order mark. Every line ends in a plain newline."""
    try:
        with path.open("rb") as file:
            data = file.read(max_mib * 2**20 + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > max_mib * 2**20:
        raise InputError(f"{path}: the file is larger than the limit of {max_mib} MiB")
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line}: not UTF-8 text; save the file as UTF-8") from None
