"""The round in which switches sum the clients behind them, while the others form an overlay."""

from fedswitch.hosts._gathering import gather
from fedswitch.hosts._overlay.mode import Part
from fedswitch.hosts._overlay.result import overlay_result
from fedswitch.hosts._overlay.upload import OverlayUpload
from fedswitch.hosts._server_round import ServerRound, Serving
from fedswitch.hosts._switch_mode import RunningUpload

__all__ = ["Part", "serve"]


def serve(current: ServerRound) -> Serving:
    behind = set(current.request.mode_options["behind_switches"])
    scales = yield from gather(current)
    switched = RunningUpload(current, scales, behind.intersection(current.live))
    overlay = OverlayUpload(current, [name for name in current.live if name not in behind])
    attempts = overlay.run()
    while True:
        live = len(current.live)
        # An upload that has lost all of its clients would never finish.
        switches_due = None if behind.isdisjoint(current.live) else switched.step()
        due = [at for at in (switches_due, next(attempts, None)) if at is not None]
        if not due:
            return overlay_result(current, scales, overlay, switched.upload)
        if len(current.live) == live:
            yield min(due)
