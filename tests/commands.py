"""Runs the installed `fedswitch` command as a user would."""

import json
import subprocess
import sys
import time
from pathlib import Path

FEDSWITCH = str(Path(sys.executable).with_name("fedswitch"))


def start(*arguments, wrapper=(), **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [*wrapper, FEDSWITCH, *map(str, arguments)]
    return subprocess.Popen(command, text=True, **pipes | options)


def finish(process, text=None):
    try:
        stdout, stderr = process.communicate(text, timeout=240)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_json(*arguments, **options):
    done = finish(start(*arguments, "--json", **options))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def error_of(*arguments, status=2, **options):
    done = finish(start(*arguments, **options))
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    assert "Traceback" not in done.stderr
    assert done.stderr.count("Error:") == 1
    return done.stderr


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
