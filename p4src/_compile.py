"""Runs p4c: `python -m fedswitch.p4src._compile SOURCE_DIR OUTPUT_DIR`, behind `make p4`."""

import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from fedswitch._errors import FedswitchError, InputError

COMPILER = "p4c-bm2-ss"
MAIN = "fedswitch.p4"
JSON, P4INFO, SOURCE_HASH = "fedswitch.json", "fedswitch.p4info.txtpb", "sources.sha256"
_COMPILE_SECONDS = 600


def hash_sources(source: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(source.glob("*.p4")):
        digest.update(f"{path.name}\0{path.read_text(encoding='utf-8')}\0".encode())
    return digest.hexdigest()


def compile_program(source: Path, output: Path) -> None:
    """Warnings are errors. A failure leaves `output` as it was."""
    if not shutil.which(COMPILER):
        raise InputError(f"{COMPILER} is not on PATH; `fedswitch doctor` says how to get it")
    if not (source / MAIN).is_file():
        raise InputError(f"{source}: there is no {MAIN}")
    with tempfile.TemporaryDirectory() as scratch:
        # p4c records the paths that it is given, so it runs on a copy, with relative ones.
        work = Path(scratch, "p4src")
        shutil.copytree(source, work)
        command = [COMPILER, "--Werror", "-o", JSON, "--p4runtime-files", P4INFO, MAIN]
        done = subprocess.run(
            command, cwd=work, capture_output=True, text=True, timeout=_COMPILE_SECONDS
        )
        if done.returncode:
            raise InputError(f"{source / MAIN} does not compile:\n{done.stderr.strip()}")
        output.mkdir(parents=True, exist_ok=True)
        for name in (JSON, P4INFO):
            # What remains is the place where p4c's own headers are installed.
            text = re.sub(r'"/[^"]*/p4include/', '"', (work / name).read_text(encoding="utf-8"))
            (output / name).write_text(text, encoding="utf-8")
    (output / SOURCE_HASH).write_text(hash_sources(source) + "\n", encoding="utf-8")


if __name__ == "__main__":
    try:
        compile_program(Path(sys.argv[1]), Path(sys.argv[2]))
    except FedswitchError as error:
        sys.exit(str(error))
