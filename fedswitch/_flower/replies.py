"""Flower messages that have been sent, and the replies that have come so far."""

import time
from collections.abc import Collection, Sequence

from flwr.app import Error, Message
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

POLL_SECONDS = 0.5


def failed(message: Message, cause: str) -> Message:
    return Message(Error(ErrorCode.UNKNOWN, f"fedswitch: {cause}"), reply_to=message)


class Replies:
    def __init__(self, grid: Grid, messages: Sequence[Message]) -> None:
        self.by_node: dict[int, Message] = {}
        self._grid = grid
        self._awaited: dict[str, int] = {}
        accepted = set(grid.push_messages(messages))
        for message in messages:
            node = message.metadata.dst_node_id
            if message.metadata.message_id in accepted:
                self._awaited[message.metadata.message_id] = node
            else:
                self.by_node[node] = failed(message, "the SuperLink did not accept the message")

    def pull(self) -> None:
        if self._awaited:
            for reply in self._grid.pull_messages(list(self._awaited)):
                # The SuperLink itself is the sender when it reports a node as gone.
                self.by_node[self._awaited.pop(reply.metadata.reply_to_message_id)] = reply

    def wait(self, nodes: Collection[int], until: float) -> None:
        """`until` is on the monotonic clock."""
        self.pull()
        while any(node not in self.by_node for node in nodes) and time.monotonic() < until:
            time.sleep(POLL_SECONDS)
            self.pull()
