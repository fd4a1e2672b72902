"""The node's side: take the model from fedswitch, run the ClientApp, and upload its update."""

from typing import Any

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from fedswitch._api.client import Client
from fedswitch._errors import InputError, RoundError
from fedswitch._flower.records import (
    RECORD,
    Arrays,
    swapped,
    to_arrays,
    to_record,
    travelling_dtype,
)
from fedswitch._wire.sizes import MAX_CLIENTS

_INDEX_KEYS = ("fedswitch-index", "partition-id")


def in_network_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Goes first in `ClientApp(mods=[...])`. Other strategies' messages pass through untouched.

    It returns only once the server holds the update, since Flower then ends the process.
    """
    order = message.content.config_records.get(RECORD)
    if order is None:
        return call_next(message, context)
    index = _index_in(context.node_config)
    if not order:
        return Message(RecordDict({RECORD: ConfigRecord({"index": index})}), reply_to=message)
    with Client(order["address"], index=index, token=order["token"]) as client:
        model = _download(client)
        message.content = swapped(message.content, RECORD, order["model_key"], to_record(model))
        reply = call_next(message, context)
        if "weight_key" in order and reply.has_content():
            reply.content = _upload(client, reply.content, model, order["weight_key"])
        return reply


def _index_in(node_config: dict[str, Any]) -> int:
    key = next((key for key in _INDEX_KEYS if key in node_config), None)
    if key is None:
        raise InputError("the node has no index: start it with --node-config fedswitch-index=N")
    index = node_config[key]
    if type(index) is not int or index not in range(MAX_CLIENTS):
        raise InputError(
            f"the node's {key} must be a whole number from 0 to {MAX_CLIENTS - 1:,}, not {index!r}"
        )
    return index


def _download(client: Client) -> Arrays:
    try:
        model: Arrays = next(client).model
    except (StopIteration, InputError) as error:
        # A later round's server refuses this one's token.
        cause = f" ({error})" if error.args else ""
        raise RoundError(f"the round ended before this node had its model{cause}") from None
    return model


def _upload(client: Client, content: RecordDict, model: Arrays, weight_key: str) -> RecordDict:
    """Returns the reply's content, with a receipt in place of its arrays."""
    if len(content.array_records) != 1:
        raise InputError(f"the reply must have one ArrayRecord, not {len(content.array_records)}")
    weights = [own[weight_key] for own in content.metric_records.values() if weight_key in own]
    if len(weights) != 1 or isinstance(weights[0], list):
        raise InputError(f"the reply must have one MetricRecord with the number {weight_key!r}")
    ((key, record),) = content.array_records.items()
    update = {
        name: array.astype(travelling_dtype(model.get(name, array)), casting="same_kind")
        for name, array in to_arrays(record).items()
    }
    if strays := update.keys() ^ model.keys():
        raise InputError(f"the array {min(strays)!r} is in only one of the model and the reply")
    # A node without samples adds nothing to the mean, and Flower still counts its reply.
    if weights[0] != 0 and not client.upload(update, weights[0]):
        raise RoundError("the round ended without this node's update")
    receipt = ConfigRecord({"update_key": key, "dtypes": [record[name].dtype for name in model]})
    return swapped(content, key, RECORD, receipt)
