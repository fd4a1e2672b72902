from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ClientMessage(_message.Message):
    __slots__ = ("round", "join", "missing", "scale", "failure", "note")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    JOIN_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    round: int
    join: Join
    missing: Missing
    scale: Scale
    failure: Failure
    note: bytes
    def __init__(self, round: _Optional[int] = ..., join: _Optional[_Union[Join, _Mapping]] = ..., missing: _Optional[_Union[Missing, _Mapping]] = ..., scale: _Optional[_Union[Scale, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., note: _Optional[bytes] = ...) -> None: ...

class ServerMessage(_message.Message):
    __slots__ = ("round", "welcome", "begin", "what_is_missing", "collect", "announce", "end", "goodbye", "note", "fetch")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    BEGIN_FIELD_NUMBER: _ClassVar[int]
    WHAT_IS_MISSING_FIELD_NUMBER: _ClassVar[int]
    COLLECT_FIELD_NUMBER: _ClassVar[int]
    ANNOUNCE_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    GOODBYE_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    FETCH_FIELD_NUMBER: _ClassVar[int]
    round: int
    welcome: Welcome
    begin: Begin
    what_is_missing: Empty
    collect: Empty
    announce: Announce
    end: Failure
    goodbye: Failure
    note: bytes
    fetch: bytes
    def __init__(self, round: _Optional[int] = ..., welcome: _Optional[_Union[Welcome, _Mapping]] = ..., begin: _Optional[_Union[Begin, _Mapping]] = ..., what_is_missing: _Optional[_Union[Empty, _Mapping]] = ..., collect: _Optional[_Union[Empty, _Mapping]] = ..., announce: _Optional[_Union[Announce, _Mapping]] = ..., end: _Optional[_Union[Failure, _Mapping]] = ..., goodbye: _Optional[_Union[Failure, _Mapping]] = ..., note: _Optional[bytes] = ..., fetch: _Optional[bytes] = ...) -> None: ...

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Failure(_message.Message):
    __slots__ = ("message", "bad_input")
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    BAD_INPUT_FIELD_NUMBER: _ClassVar[int]
    message: str
    bad_input: bool
    def __init__(self, message: _Optional[str] = ..., bad_input: _Optional[bool] = ...) -> None: ...

class Join(_message.Message):
    __slots__ = ("format_version", "name", "index", "udp_port", "token")
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    UDP_PORT_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    format_version: int
    name: str
    index: int
    udp_port: int
    token: str
    def __init__(self, format_version: _Optional[int] = ..., name: _Optional[str] = ..., index: _Optional[int] = ..., udp_port: _Optional[int] = ..., token: _Optional[str] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("job", "incarnation", "multicast", "timeout_seconds")
    JOB_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    MULTICAST_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    job: int
    incarnation: int
    multicast: bool
    timeout_seconds: float
    def __init__(self, job: _Optional[int] = ..., incarnation: _Optional[int] = ..., multicast: _Optional[bool] = ..., timeout_seconds: _Optional[float] = ...) -> None: ...

class Begin(_message.Message):
    __slots__ = ("seat", "tensor_sizes", "model_bytes", "model_sha256", "settings_json", "mode", "mode_data", "pushes_model")
    SEAT_FIELD_NUMBER: _ClassVar[int]
    TENSOR_SIZES_FIELD_NUMBER: _ClassVar[int]
    MODEL_BYTES_FIELD_NUMBER: _ClassVar[int]
    MODEL_SHA256_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_JSON_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    MODE_DATA_FIELD_NUMBER: _ClassVar[int]
    PUSHES_MODEL_FIELD_NUMBER: _ClassVar[int]
    seat: int
    tensor_sizes: _containers.RepeatedScalarFieldContainer[int]
    model_bytes: int
    model_sha256: bytes
    settings_json: str
    mode: str
    mode_data: bytes
    pushes_model: bool
    def __init__(self, seat: _Optional[int] = ..., tensor_sizes: _Optional[_Iterable[int]] = ..., model_bytes: _Optional[int] = ..., model_sha256: _Optional[bytes] = ..., settings_json: _Optional[str] = ..., mode: _Optional[str] = ..., mode_data: _Optional[bytes] = ..., pushes_model: _Optional[bool] = ...) -> None: ...

class Missing(_message.Message):
    __slots__ = ("pieces",)
    PIECES_FIELD_NUMBER: _ClassVar[int]
    pieces: bytes
    def __init__(self, pieces: _Optional[bytes] = ...) -> None: ...

class Exponents(_message.Message):
    __slots__ = ("top", "below")
    TOP_FIELD_NUMBER: _ClassVar[int]
    BELOW_FIELD_NUMBER: _ClassVar[int]
    top: int
    below: bytes
    def __init__(self, top: _Optional[int] = ..., below: _Optional[bytes] = ...) -> None: ...

class Scale(_message.Message):
    __slots__ = ("exponents", "weight")
    EXPONENTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    exponents: Exponents
    weight: float
    def __init__(self, exponents: _Optional[_Union[Exponents, _Mapping]] = ..., weight: _Optional[float] = ...) -> None: ...

class Announce(_message.Message):
    __slots__ = ("exponents", "client_count")
    EXPONENTS_FIELD_NUMBER: _ClassVar[int]
    CLIENT_COUNT_FIELD_NUMBER: _ClassVar[int]
    exponents: Exponents
    client_count: int
    def __init__(self, exponents: _Optional[_Union[Exponents, _Mapping]] = ..., client_count: _Optional[int] = ...) -> None: ...
