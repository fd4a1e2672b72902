"""Which fabrics and switches this machine can run, and what the others lack."""

import os
import shutil
import subprocess
import sys

from fedswitch._errors import InputError

BMV2 = "simple_switch_grpc"
# Best first.
PAIRS = (("mininet", "bmv2"), ("mininet", "embedded"), ("sim", "embedded"))

# Each program that the Mininet fabric or its prompt runs, and its package on Debian and Ubuntu.
MININET_PROGRAMS = {
    "mnexec": "mininet",
    "ifconfig": "net-tools",
    "ip": "iproute2",
    "tc": "iproute2",
    "ethtool": "ethtool",
    "nft": "nftables",
    "ping": "iputils-ping",
    "chrt": "util-linux",
    "setpriv": "util-linux",
    "unshare": "util-linux",
}
P4LANG_ADVICE = "install p4lang's packages p4lang-bmv2 and p4lang-p4c, as the Vagrantfile does"


def missing_packages() -> str:
    missing = {package for name, package in MININET_PROGRAMS.items() if not shutil.which(name)}
    return " ".join(sorted(missing))


def mininet_lacks() -> str | None:
    if sys.platform != "linux":
        return "Mininet needs Linux"
    if os.geteuid() != 0:
        return "Mininet needs root: run the command with sudo"
    if missing := missing_packages():
        return f"Mininet needs more programs: apt-get install {missing}"
    if not works_in_new_namespace("true"):
        return "Mininet needs network namespaces: in a container, add --privileged"
    return None


def bmv2_lacks() -> str | None:
    return None if shutil.which(BMV2) else f"{BMV2} is not on PATH: {P4LANG_ADVICE}"


def works_in_new_namespace(*command: str) -> bool:
    probe = subprocess.run(["unshare", "--net", *command], capture_output=True, timeout=30)
    return probe.returncode == 0


def pair_lacks(fabric: str, switch: str) -> str | None:
    return (mininet_lacks() if fabric == "mininet" else None) or (
        bmv2_lacks() if switch == "bmv2" else None
    )


def choose_pair(fabric: str | None, switch: str | None) -> tuple[str, str]:
    """The best pair that fits what was asked for. It never falls back from that."""
    cause: str | None = f"the {fabric} fabric cannot run the {switch} switch"
    for pair in PAIRS:
        if fabric in (None, pair[0]) and switch in (None, pair[1]):
            cause = pair_lacks(*pair)
            if cause is None:
                return pair
    raise InputError(cause)


if __name__ == "__main__":
    # For `make setup`.
    print(missing_packages())
