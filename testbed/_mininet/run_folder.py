"""A folder for each running testbed. A lock on it shows that its owner is alive."""

import contextlib
import fcntl
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

from fedswitch._errors import FabricError, FedswitchError, InputError

_PREFIX = "testbed-"
_ADDRESSES = "switches.json"
_STOP_SECONDS = 20


def _root() -> Path:
    return Path(os.environ.get("FEDSWITCH_RUN_DIR", "/run/fedswitch"))


@contextlib.contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(handle)


def running() -> dict[Path, int]:
    """Each live testbed's folder and process id. Folders of dead ones are removed."""
    if not _root().is_dir():
        return {}
    live = {}
    try:
        with _locked(_root()):
            for folder in sorted(_root().glob(f"{_PREFIX}[0-9]*-*")):
                try:
                    with _locked(folder, fcntl.LOCK_NB):
                        shutil.rmtree(folder)
                except BlockingIOError:
                    live[folder] = int(folder.name.split("-")[1])
    except PermissionError as error:
        raise InputError("testbeds belong to root: run the command with sudo") from error
    return live


@contextlib.contextmanager
def run_folder() -> Iterator[Path]:
    running()
    _root().mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as held:
        # Under the root's lock, so that no other run sees the folder before it is locked.
        with _locked(_root()):
            folder = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{os.getpid()}-", dir=_root()))
            held.enter_context(_locked(folder))
        try:
            yield folder
        finally:
            with _locked(_root()):
                shutil.rmtree(folder)


def publish(folder: Path, addresses: Mapping[str, str]) -> None:
    """Mark this testbed as one that stays up, for `make shell` and `fedswitch stop`."""
    (folder / _ADDRESSES).write_text(json.dumps(dict(addresses)), encoding="utf-8")


def _published() -> dict[Path, int]:
    return {folder: pid for folder, pid in running().items() if (folder / _ADDRESSES).exists()}


def stop_all() -> int:
    """End the testbeds that stay up, by their process ids. Returns how many there were."""
    owners = []
    for pid in _published().values():
        with contextlib.suppress(psutil.NoSuchProcess):
            owners.append(psutil.Process(pid))
            owners[-1].terminate()
    for stuck in psutil.wait_procs(owners, _STOP_SECONDS)[1]:
        with contextlib.suppress(psutil.NoSuchProcess):
            stuck.kill()
    running()
    return len(owners)


def switch_address(name: str | None) -> str:
    """The P4Runtime address of a switch, by default the first, of the newest testbed."""
    folders = [folder / _ADDRESSES for folder in _published()]
    if not folders:
        raise FabricError("no testbed is up: start one with `make run`")
    newest = max(folders, key=lambda path: path.stat().st_mtime)
    addresses: dict[str, str] = json.loads(newest.read_bytes())
    if name and name not in addresses:
        raise InputError(f"the testbed has no switch {name}, only {', '.join(addresses)}")
    return addresses[name or next(iter(addresses))]


if __name__ == "__main__":
    try:
        print(switch_address(sys.argv[1] if sys.argv[1:] else None))
    except FedswitchError as error:
        sys.exit(str(error))
