"""`make campaign`. docs/faults.md describes it."""

import logging
import sys
from collections import Counter
from pathlib import Path

import click
from tqdm import tqdm

from fedswitch.testbed._campaign.audit import Violation
from fedswitch.testbed._campaign.episode import KINDS, ROUNDS, Episode

_ENDINGS = ("whole", "partial", "error")


@click.command(context_settings={"show_default": True})
@click.option("--rounds", default=1000, type=click.IntRange(1), help=f"{ROUNDS} to a seed.")
@click.option("--first-seed", default=0)
@click.option("--seed", type=int, help="Replay this seed alone, and tell each of its rounds.")
@click.option("--pipeline", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(rounds: int, first_seed: int, seed: int | None, pipeline: Path | None) -> None:
    """Run rounds under random faults on sim, and check each one."""
    logging.getLogger("fedswitch").setLevel(logging.ERROR)
    seeds = range(first_seed, first_seed - (-rounds // ROUNDS)) if seed is None else [seed]
    counts: Counter[tuple[str, str]] = Counter()
    failures = 0
    for own in tqdm(seeds, unit="seed", disable=None if seed is None else True):
        try:
            for outcome in Episode(own, pipeline).rounds():
                counts[outcome.kind, outcome.ending] += 1
                if seed is not None:
                    click.echo(outcome.story)
        except Violation as violation:
            failures += 1
            click.echo(f'FAILED {violation}\n  Replay it: make campaign ARGS="--seed {own}"')
    click.echo(f"{'':20}" + "".join(f"{ending:>9}" for ending in _ENDINGS))
    for kind in KINDS:
        click.echo(f"{kind:20}" + "".join(f"{counts[kind, ending]:9,}" for ending in _ENDINGS))
    click.echo(f"{counts.total():,} rounds passed, and {failures} of {len(seeds):,} seeds failed.")
    sys.exit(bool(failures))


main()
