"""Loads `FILE.py:NAME`, a rule of the user's own, and reports its faults as bad input."""

import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from fedswitch._errors import InputError
from fedswitch.topologies._names import suggestion


def is_plugin(spec: str) -> bool:
    return ":" in spec or spec.lower().endswith(".py")


def load_plugin(flag: str, spec: str) -> Callable[[tuple[object, ...]], object]:
    """NAME is a function, or a class whose one instance is called and may keep state.

    The result takes the arguments as a tuple. It turns an iterator that the rule returns into a
    list, since the rule's code still runs while it is read.
    """
    file, _, name = spec.rpartition(":")
    if not file.lower().endswith(".py") or not name:
        raise InputError(f"{flag}: expected FILE.py:NAME, not {spec!r}")
    if not Path(file).is_file():
        raise InputError(f"{flag}: {file}: no such file")
    with _running(file):
        names = runpy.run_path(file, run_name="fedswitch_plugin")
    if not callable(names.get(name)):
        hint = suggestion(name, (other for other in names if callable(names[other])))
        raise InputError(f"{flag}: {file} has no function or class {name!r}{hint}")
    with _running(file):
        rule = names[name]() if isinstance(names[name], type) else names[name]

    def call(arguments: tuple[object, ...]) -> object:
        with _running(file):
            result = rule(*arguments)
            return list(result) if isinstance(result, Iterator) else result

    return call


@contextmanager
def _running(file: str) -> Iterator[None]:
    try:
        # What a rule prints must not end up in the command's JSON.
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f"line {frame.lineno}: " for frame in frames if frame.filename == file]
        place = lines[-1] if lines else ""
        raise InputError(f"{file}: {place}{type(error).__name__}: {error}") from error
