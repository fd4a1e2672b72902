"""Turns the chunks' outcomes, and any sums from switches, into the round's result."""

import math
from dataclasses import replace

import numpy as np

from fedswitch._wire.packets import seats_in
from fedswitch._wire.sizes import LANES
from fedswitch.hosts._gathering import Scales
from fedswitch.hosts._overlay.chunks import Outcome
from fedswitch.hosts._overlay.upload import OverlayUpload
from fedswitch.hosts._round import RoundResult
from fedswitch.hosts._server_round import ServerRound
from fedswitch.hosts._switch_mode import exact_result
from fedswitch.hosts._upload import Upload


def overlay_result(
    current: ServerRound, scales: Scales, overlay: OverlayUpload, switched: Upload | None = None
) -> RoundResult:
    """An estimate is decoded as the sum that it stands for, and then widens the error bound."""
    rows = current.layout.chunk_count
    sums = switched.sums if switched else np.zeros((rows, LANES), np.uint32)
    exact = switched.held if switched else [0] * rows
    stood_for: list[int] = []
    contributors: list[int] = []
    widening = 0.0
    for chunk in overlay.chunks:
        (first, stop), outcome = chunk.span, chunk.outcome
        beside, present = exact[first:stop], outcome.contributors
        sums[first:stop] += outcome.total.lanes
        stood_for += [clients | outcome.total.clients for clients in beside]
        contributors += [clients | present for clients in beside]
        if outcome.shares:
            span = current.layout.span(first, stop)
            top = current.layout.spread(scales.quantiser.exponents, span).max()
            distance = max(_distance(current, scales, outcome, clients) for clients in set(beside))
            widening = max(widening, float(np.ldexp(distance, top)))

    repairs = overlay.meter.repairs + (switched.repairs if switched else 0)
    result = exact_result(current, scales, sums, stood_for, repairs)
    names = {clients: frozenset(current.names_in(clients)) for clients in set(contributors)}
    return replace(
        result,
        error_bound=result.error_bound + widening,
        chunk_contributors=[names[clients] for clients in contributors],
        details=overlay.details(),
        # An estimate's integers are not the sum of its contributors'.
        quantiser=None if widening else result.quantiser,
    )


def _distance(current: ServerRound, scales: Scales, outcome: Outcome, exact: int) -> float:
    """How far an estimate can be from its contributors' mean, if no weighted value exceeds 1."""

    def weight(clients: int) -> float:
        return math.fsum(scales.weights[name] for name in current.names_in(clients))

    divisor, own = weight(exact | outcome.total.clients), weight(exact | outcome.contributors)
    shares = [*outcome.shares.values(), *(1.0 for _ in seats_in(exact))]
    # The estimate was rounded to whole steps once more. A full step also covers float64's errors.
    rounding = 1 / scales.quantiser.bias / divisor
    return math.fsum(abs(share / divisor - 1 / own) for share in shares) + rounding
