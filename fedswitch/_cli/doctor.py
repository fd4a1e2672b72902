"""`doctor`: what is installed, what will run, and how to get the rest."""

import shutil

import click

from fedswitch._cli.output import json_option, show
from fedswitch.testbed import _available


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Say what is installed, what will run, and how to get the rest."""
    from fedswitch.p4src._compile import COMPILER
    from fedswitch.testbed._mininet.shaping import probe_kernel

    no_p4c = f"only needed to edit the P4: {_available.P4LANG_ADVICE}"
    lacks = {
        "mininet": _available.mininet_lacks(),
        "bmv2": _available.bmv2_lacks(),
        "p4c": None if shutil.which(COMPILER) else no_p4c,
    }
    lines = [f"{part:8} {f'no ({cause})' if cause else 'yes'}" for part, cause in lacks.items()]
    if not lacks["mininet"]:
        kernel = probe_kernel()
        delay = "netem" if kernel.netem else "the user-space delay line"
        loss = "nftables" if kernel.nft_egress and not kernel.netem else delay
        lines.append(f"{'links':8} rate by tbf, delay by {delay}, loss by {loss}")
    fabric, switch = _available.choose_pair(None, None)
    lines.append(f"`train` and `aggregate` will run on the {fabric} fabric with {switch} switches.")
    missing = {part: cause for part, cause in lacks.items() if cause}
    show(as_json, {"fabric": fabric, "switch": switch, "missing": missing}, "\n".join(lines))
