"""Jobs on loopback, whose clients are threads."""

import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import fedswitch

ANY_PORT = "127.0.0.1:0"


def free_address():
    with fedswitch.Server(ANY_PORT, clients=1) as server:
        return server.address


def uploading(update, weight=1):
    """A client's loop that answers every round alike, and returns its tasks."""

    def loop(client):
        tasks = []
        for task in client:
            tasks.append(task)
            if task.wants_update:
                client.upload(update, weight)
        return tasks

    return loop


@contextlib.contextmanager
def running(address, loops, **options):
    """Yields the future of each loop. Client i runs `loops[i]`."""

    def run(index):
        with fedswitch.Client(address, index=index, **options) as client:
            return loops[index](client)

    with ThreadPoolExecutor(len(loops)) as pool:
        yield [pool.submit(run, index) for index in range(len(loops))]


@contextlib.contextmanager
def job(*loops, client_options=None, **options):
    server = fedswitch.Server(ANY_PORT, **{"clients": len(loops)} | options)
    with running(server.address, loops, **client_options or {}) as futures, server:
        yield server, futures


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return done.stdout
