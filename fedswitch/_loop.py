"""The process's one asyncio loop, on a thread of its own.

grpc.aio wants a single loop, and sessions must stay served while the caller trains or evaluates.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from functools import cache
from typing import Any, TypeVar

from fedswitch._errors import InputError

Result = TypeVar("Result")

_starting = threading.Lock()


@cache
def _loop() -> tuple[asyncio.AbstractEventLoop, int]:
    # gRPC's fork handlers crash children, a DataLoader's workers for one, that never use gRPC.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="fedswitch", daemon=True).start()
    return loop, os.getpid()


def run(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Block until the coroutine ends. It must bring its own deadline."""
    with _starting:
        loop, pid = _loop()
    if pid != os.getpid():
        coroutine.close()
        raise InputError(
            "this process was forked from one that uses fedswitch, and gRPC does not survive "
            'that: start it with multiprocessing.get_context("spawn")'
        )
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        return future.result()
    finally:
        future.cancel()
