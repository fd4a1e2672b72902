"""`make campaign`. docs/faults.md describes it."""

import logging
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click
from tqdm import tqdm

from fedswitch.testbed._campaign.audit import Violation
from fedswitch.testbed._campaign.edge import EdgeEpisode
from fedswitch.testbed._campaign.episode import ROUNDS, Episode

_ENDINGS = ("whole", "partial", "error")
_EPISODES = {"switch": Episode, "edge": EdgeEpisode}


@click.command(context_settings={"show_default": True})
@click.option("--rounds", default=1000, type=click.IntRange(1), help=f"{ROUNDS} to a seed.")
@click.option("--mode", type=click.Choice(list(_EPISODES)), help="Only this one, and not each.")
@click.option("--first-seed", default=0)
@click.option("--seed", type=int, help="Replay this seed alone, and tell each of its rounds.")
@click.option("--pipeline", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(
    rounds: int, mode: str | None, first_seed: int, seed: int | None, pipeline: Path | None
) -> None:
    """Run rounds under random faults on sim, and check each one."""
    logging.getLogger("fedswitch").setLevel(logging.ERROR)
    seeds = range(first_seed, first_seed - (-rounds // ROUNDS)) if seed is None else [seed]
    modes = [mode] if mode else list(_EPISODES)
    sys.exit(bool(sum(_run(own, seeds, pipeline, tells=seed is not None) for own in modes)))


def _run(mode: str, seeds: Sequence[int], pipeline: Path | None, *, tells: bool) -> int:
    """Returns how many seeds failed."""
    counts: Counter[tuple[str, str]] = Counter()
    failures = 0
    for own in tqdm(seeds, unit="seed", disable=tells or None):
        try:
            for outcome in _EPISODES[mode](own, pipeline).rounds():
                counts[outcome.kind, outcome.ending] += 1
                if tells:
                    click.echo(outcome.story)
        except Violation as violation:
            failures += 1
            replay = f'make campaign ARGS="--mode {mode} --seed {own}"'
            click.echo(f"FAILED {violation}\n  Replay it: {replay}")
    click.echo(f"{mode + ' mode':20}" + "".join(f"{ending:>9}" for ending in _ENDINGS))
    for kind in _EPISODES[mode].kinds():
        click.echo(f"{kind:20}" + "".join(f"{counts[kind, ending]:9,}" for ending in _ENDINGS))
    click.echo(f"{counts.total():,} rounds passed, and {failures} of {len(seeds):,} seeds failed.")
    return failures


main()
