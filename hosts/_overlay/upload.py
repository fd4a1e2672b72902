"""The server's side of an overlay: it orders attempts until every chunk is accepted."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from fedswitch._wire import control_pb2 as pb
from fedswitch._wire.overlay import Gone, Note, Orders, RollCall, encode_note
from fedswitch.hosts._machine import Address
from fedswitch.hosts._overlay.chunks import Chunk, EstimatedChunk
from fedswitch.hosts._overlay.follower import Follower, shared_schedule
from fedswitch.hosts._overlay.options import LinkSpeed, OverlayOptions
from fedswitch.hosts._overlay.pull import Meter, PartialSum
from fedswitch.hosts._overlay.schedule import SERVER
from fedswitch.hosts._server_round import Listener, Phase, ServerRound

log = logging.getLogger(__name__)

# A silent peer holds up all who wait behind it, so it gets only this part of the round's timeout.
_PATIENCE = 1 / 8


class OverlayUpload(Listener):
    def __init__(self, current: ServerRound, members: Iterable[str]) -> None:
        given = current.request.mode_options
        self.meter = Meter()
        self._round = current
        self._options: OverlayOptions = given.get("options", OverlayOptions())
        self._speed: LinkSpeed = given.get("speed", LinkSpeed())
        self._live = current.set_of(members)
        rows, target = current.layout.chunk_count, self._options.mse
        count, self._replicas = self._options.shape(
            max(2, self._live.bit_count() + 1), rows, self._speed
        )
        self.chunks = [
            EstimatedChunk(first, stop, target) if target else Chunk(first, stop)
            for first, stop in pairwise(rows * chunk // count for chunk in range(count + 1))
        ]
        self._attempts = 0
        self._gained_at = current.now
        self._follower: Follower | None = None
        self._nodes: dict[str, int] = {}
        self._unanswered: dict[str, None] = {}
        current.listeners.append(self)

    def run(self) -> Phase:
        current = self._round
        while self._wanted() and self._attempts < self._options.attempts:
            if self._attempts:
                if current.now >= self._gained_at + current.links.timeout_seconds:
                    break
                yield from self._call_roll()
            if self._wanted():
                yield from self._attempt()
        self._settle()

    def details(self) -> dict[str, Any]:
        outcomes = [chunk.outcome for chunk in self.chunks]
        bound = max((outcome.mse_bound for outcome in outcomes if outcome.shares), default=0.0)
        details = {
            "chunks": len(self.chunks),
            "replicas": self._replicas,
            "attempts": self._attempts,
            "mse_bound": bound,
        }
        if self._options.mse:
            details["target_met"] = bool(bound <= self._options.mse)
        if speed := self.meter.speed():
            details["link_mbps"] = float(f"{speed.rate_mbps:.3g}")
            details["setup_seconds"] = float(f"{speed.setup_seconds:.3g}")
        return details

    def on_datagram(self, datagram: bytes, source: Address) -> None:
        if self._follower:
            self._follower.on_datagram(datagram, self._round.now)

    def on_message(self, name: str, message: pb.ClientMessage) -> None:
        if message.note == encode_note(RollCall(self._attempts)):
            self._unanswered.pop(name, None)

    def on_dropped(self, names: Sequence[str]) -> None:
        self._live &= ~self._round.set_of(names)
        self._gained_at = self._round.now
        for name in names:
            self._unanswered.pop(name, None)
        gone = [self._nodes.pop(name) for name in names if name in self._nodes]
        if self._follower and gone:
            self._follower.skip(gone)
            self._tell(self._nodes, Gone(gone))

    def _wanted(self) -> int:
        clients = 0
        for chunk in self.chunks:
            clients |= chunk.wanted(self._live)
        return clients

    def _call_roll(self) -> Phase:
        """A host that died without closing its connection would spoil every further attempt."""
        current, seconds = self._round, self._round.links.timeout_seconds
        self._unanswered = dict.fromkeys(current.names_in(self._wanted()))
        self._tell(self._unanswered, RollCall(self._attempts))
        give_up_at = current.now + seconds
        while self._unanswered and current.now < give_up_at:
            yield give_up_at
        current.drop(list(self._unanswered), f"did not answer within {seconds:g} s")
        for chunk in self.chunks:
            chunk.take([], self._live)

    def _attempt(self) -> Phase:
        current = self._round
        self._attempts += 1
        chunks = [chunk for chunk in self.chunks if chunk.wanted(self._live)]
        members = self._wanted()
        orders = self._give_orders(chunks, current.names_in(members))
        self._follower = follower = Follower(
            current.id, orders, None, lambda chunk: None, current.links.send, self.meter
        )
        replicas: dict[int, list[PartialSum | None]] = defaultdict(list)
        while True:
            due_at = follower.poll(current.now)
            while follower.arrived:
                index, replica = follower.arrived.popleft()
                replicas[index].append(replica)
                if replica:
                    self._gained_at = current.now
                if len(replicas[index]) == self._replicas:
                    arrived = filter(None, replicas.pop(index))
                    sound = [one for one in arrived if not one.clients & ~members]
                    chunks[index].take(sound, self._live)
            if follower.finished:
                return
            yield due_at

    def _give_orders(self, chunks: Sequence[Chunk], names: Sequence[str]) -> Orders:
        """Tell each client its own. Returns the server's."""
        current, threshold = self._round, self._options.delay_threshold
        self._nodes = {name: node for node, name in enumerate(names, 1)}
        common = Orders(
            attempt=self._attempts,
            seed=zlib.crc32(repr((*current.id, self._attempts)).encode()),
            node=SERVER,
            nodes=len(names) + 1,
            replicas=self._replicas,
            spans=[chunk.span for chunk in chunks],
            contributes=[],
            peers=[(at, *current.links.sessions[name].address) for name, at in self._nodes.items()],
            threshold_seconds=float(threshold) if threshold else None,
            patience_seconds=_PATIENCE * current.links.timeout_seconds,
            setup_seconds=self._speed.setup_seconds,
        )
        slots = shared_schedule(common.nodes, len(chunks) * self._replicas, common.seed)
        senders, receivers, _ = np.concatenate(slots).T
        meets = np.zeros((common.nodes, common.nodes), bool)
        meets[senders, receivers] = meets[receivers, senders] = True
        wanted = [chunk.wanted(self._live) for chunk in chunks]
        for name, node in self._nodes.items():
            own = replace(
                common,
                node=node,
                contributes=[bool(clients >> current.seats[name] & 1) for clients in wanted],
                peers=[common.peers[peer] for peer in np.flatnonzero(meets[node, 1:])],
            )
            self._tell([name], own)
        return common

    def _settle(self) -> None:
        """Whatever is still open ends as it stands, or ends the round."""
        current = self._round
        tries = f"in {self._attempts} attempt{'s' * (self._attempts > 1)}"
        for index, chunk in enumerate(self.chunks, 1):
            chunk.take([], self._live)
            cause = f"did not deliver overlay chunk {index} of {len(self.chunks)} {tries}"
            current.drop(current.names_in(chunk.lacking(self._live)), cause)
        if self._wanted():
            log.warning(
                "round %d: the MSE bound reached %s is %.3g, above the target of %g",
                *(current.id.round, tries, self.details()["mse_bound"], self._options.mse),
            )

    def _tell(self, names: Iterable[str], note: Note) -> None:
        self._round.tell(names, pb.ServerMessage(note=encode_note(note)))
