"""Checks where a report is to go, and puts it there whole."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedswitch._errors import InputError


def check_path(path: Path) -> None:
    # No input has these suffixes, so a slip cannot overwrite a topology or a trace.
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: a report's name must end in .html")
    with _staged(path) as (target, draft):
        draft.touch()
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(target.stat().st_mode):
                raise InputError(f"{path}: the report would replace a folder or a device")
            if not os.access(target, os.W_OK):
                raise InputError(f"{path}: the report would replace a read-only file")


def save(path: Path, page: str) -> None:
    """An earlier file at `path` is replaced only by a whole new one."""
    with _staged(path) as (target, draft):
        draft.write_text(page, encoding="utf-8")
        with suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        draft.replace(target)


@contextmanager
def _staged(path: Path) -> Iterator[tuple[Path, Path]]:
    """The file behind any symbolic links, and a scratch file on the same file system."""
    target = Path(os.path.realpath(path))
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".report-") as scratch:
            yield target, Path(scratch, target.name)
    except FileNotFoundError:
        raise InputError(f"{path}: cannot be written: no such folder as {target.parent}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
