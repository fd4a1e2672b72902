"""A Flower grid whose nodes are threads. Like a SuperNode, each takes one message at a time."""

import uuid
from concurrent.futures import ThreadPoolExecutor, wait

from flwr.app import Context, Error, Message, RecordDict
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.supercore.task_identity import TaskIdentity

FIRST_NODE = 2**63


class ThreadGrid:
    def __init__(self, app, node_configs, run_config=None):
        TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
        self.carried = []
        """Every message and reply."""
        self._app, self._nodes, self._running = app, {}, {}
        self._run_config = run_config or {}
        for config in node_configs:
            self.add_node(config)

    def add_node(self, config):
        node = FIRST_NODE + len(self._nodes)
        context = Context(1, node, config, RecordDict(), self._run_config)
        self._nodes[node] = ThreadPoolExecutor(1), context

    def get_node_ids(self):
        return list(self._nodes)

    def push_messages(self, messages):
        for message in messages:
            name = message.metadata.__dict__["_message_id"] = str(uuid.uuid4())
            thread, context = self._nodes[message.metadata.dst_node_id]
            self._running[name] = thread.submit(self._answer, self._carry(message), context)
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids):
        return [
            self._running.pop(name).result() for name in message_ids if self._running[name].done()
        ]

    def send_and_receive(self, messages, *, timeout=None):
        names = self.push_messages(list(messages))
        wait([self._running[name] for name in names], timeout)
        return self.pull_messages(names)

    def _answer(self, message, context):
        try:
            reply = self._app(message, context)
        except Exception as error:
            reply = Message(Error(2, repr(error)), reply_to=message)
        return self._carry(reply)

    def _carry(self, message):
        wire = message_to_proto(message)
        self.carried.append(message_from_proto(wire))
        return message_from_proto(wire)
