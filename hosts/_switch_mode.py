"""The round in which clients upload in step, so that switches can sum their packets."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fedswitch._wire.packets import Kind, Packet
from fedswitch.hosts._gathering import Scales, gather
from fedswitch.hosts._round import RoundResult
from fedswitch.hosts._server_round import Listener, ServerRound, Serving
from fedswitch.hosts._upload import Upload


def serve(current: ServerRound) -> Serving:
    scales = yield from gather(current)
    running = RunningUpload(current, scales, current.live)
    upload = running.upload
    while (due_at := running.step()) is not None:
        yield due_at
    return exact_result(current, scales, upload.sums, upload.held, upload.repairs)


class RunningUpload(Listener):
    def __init__(self, current: ServerRound, scales: Scales, members: Iterable[str]) -> None:
        self._round = current
        self.upload = Upload(
            current.id,
            current.layout.chunk_count,
            current.set_of(members),
            scales.checks,
            current.links.upload_window,
            current.links.timeout_seconds,
            current.now,
        )
        current.listeners.append(self)

    def step(self) -> float | None:
        """Send what is due. Returns when more will be, or None once the upload has finished."""
        current, upload = self._round, self.upload
        seconds = current.links.timeout_seconds
        if not upload.finished and current.now >= upload.progress_at + seconds:
            clients, cause = upload.awaited()
            current.drop(current.names_in(clients), f"{cause} within {seconds:g} s")
        if upload.finished:
            return None
        for packet in upload.poll(current.now):
            current.links.broadcast(packet)
        return min(upload.deadline, upload.progress_at + seconds)

    def on_packet(self, packet: Packet) -> None:
        if packet.kind == Kind.DATA:
            self.upload.receive(packet, self._round.now)

    def on_dropped(self, names: Sequence[str]) -> None:
        self.upload.drop(self._round.set_of(names), self._round.now)


def exact_result(
    current: ServerRound,
    scales: Scales,
    sums: NDArray[np.uint32],
    held: Sequence[int],
    repairs: int,
) -> RoundResult:
    """`held` has each chunk's contributor set. A chunk is divided by their weight alone."""
    contributors = {clients: frozenset(current.names_in(clients)) for clients in set(held)}
    weights = {
        clients: math.fsum(scales.weights[name] for name in names)
        for clients, names in contributors.items()
    }
    mean, error_bound = scales.quantiser.decode(
        sums,
        np.array([clients.bit_count() for clients in held]),
        np.array([weights[clients] for clients in held]),
    )
    result = current.finish(mean, error_bound, sums, [contributors[own] for own in held], repairs)
    return replace(result, quantiser=scales.quantiser)
