"""What the strategy and the mod agree on.

Each side adds one ConfigRecord, named RECORD, to its Flower messages in place of their arrays:

- a question is empty, and its answer has the node's `index`;
- an order has the server's `address`, a `token`, the `model_key` to put the model under, and the
  `weight_key` of the metric that weighs an update, if one is wanted;
- a receipt has the `update_key` that the reply's arrays were under, and their `dtypes`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, RecordDict
from numpy.typing import NDArray

RECORD = "fedswitch"

Arrays = Mapping[str, NDArray[Any]]


def to_arrays(record: ArrayRecord) -> Arrays:
    return {name: array.numpy() for name, array in record.items()}


def to_record(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})


def swapped(content: RecordDict, old_key: str, new_key: str, record: Any) -> RecordDict:
    """A copy, because Flower's strategies share one content between their messages."""
    kept = {key: value for key, value in content.items() if key != old_key}
    return RecordDict({**kept, new_key: record})


def travelling_dtype(in_model: NDArray[Any]) -> np.dtype[Any]:
    """In Flower a reply's dtypes need not be the model's: FedAdam widens it to float64, for one."""
    return np.result_type(in_model.dtype, np.float32)
