"""A round that only sends the model down."""

import numpy as np

from fedswitch.hosts._gathering import Gathering
from fedswitch.hosts._server_round import ServerRound, Serving


def serve(current: ServerRound) -> Serving:
    yield from Gathering(current, wants_updates=False).run()
    current.start_upload_clock()
    return current.finish(np.empty(0), 0.0, np.empty(0, np.uint32), [frozenset(current.live)], 0)
