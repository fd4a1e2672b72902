from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class Roster(_message.Message):
    __slots__ = ("job", "clients", "after_slot", "at_once")
    JOB_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    AFTER_SLOT_FIELD_NUMBER: _ClassVar[int]
    AT_ONCE_FIELD_NUMBER: _ClassVar[int]
    job: int
    clients: _containers.RepeatedScalarFieldContainer[int]
    after_slot: int
    at_once: bool
    def __init__(self, job: _Optional[int] = ..., clients: _Optional[_Iterable[int]] = ..., after_slot: _Optional[int] = ..., at_once: _Optional[bool] = ...) -> None: ...

class Assignment(_message.Message):
    __slots__ = ("run", "slot", "seats", "local_accuracy")
    class SeatsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: int
        def __init__(self, key: _Optional[int] = ..., value: _Optional[int] = ...) -> None: ...
    RUN_FIELD_NUMBER: _ClassVar[int]
    SLOT_FIELD_NUMBER: _ClassVar[int]
    SEATS_FIELD_NUMBER: _ClassVar[int]
    LOCAL_ACCURACY_FIELD_NUMBER: _ClassVar[int]
    run: bool
    slot: int
    seats: _containers.ScalarMap[int, int]
    local_accuracy: float
    def __init__(self, run: _Optional[bool] = ..., slot: _Optional[int] = ..., seats: _Optional[_Mapping[int, int]] = ..., local_accuracy: _Optional[float] = ...) -> None: ...

class StatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StatusReport(_message.Message):
    __slots__ = ("json",)
    JSON_FIELD_NUMBER: _ClassVar[int]
    json: str
    def __init__(self, json: _Optional[str] = ...) -> None: ...
