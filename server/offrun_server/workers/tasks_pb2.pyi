from offrun.v1 import execution_pb2 as _execution_pb2
from offrun.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Tasks(_message.Message):
    __slots__ = ("requests",)
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    requests: _containers.RepeatedCompositeFieldContainer[Task]
    def __init__(self, requests: _Optional[_Iterable[_Union[Task, _Mapping]]] = ...) -> None: ...

class Results(_message.Message):
    __slots__ = ("responses",)
    RESPONSES_FIELD_NUMBER: _ClassVar[int]
    responses: _containers.RepeatedCompositeFieldContainer[Result]
    def __init__(self, responses: _Optional[_Iterable[_Union[Result, _Mapping]]] = ...) -> None: ...

class Task(_message.Message):
    __slots__ = ("id", "free", "crowded", "attachment", "region", "run", "build", "load", "describe", "put", "fetch", "derive", "move_data", "create_context")
    ID_FIELD_NUMBER: _ClassVar[int]
    FREE_FIELD_NUMBER: _ClassVar[int]
    CROWDED_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    BUILD_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    PUT_FIELD_NUMBER: _ClassVar[int]
    FETCH_FIELD_NUMBER: _ClassVar[int]
    DERIVE_FIELD_NUMBER: _ClassVar[int]
    MOVE_DATA_FIELD_NUMBER: _ClassVar[int]
    CREATE_CONTEXT_FIELD_NUMBER: _ClassVar[int]
    id: int
    free: _containers.RepeatedScalarFieldContainer[int]
    crowded: bool
    attachment: bytes
    region: int
    run: bytes
    build: Build
    load: Load
    describe: _execution_pb2.Empty
    put: _execution_pb2.PutRequest
    fetch: _execution_pb2.FetchRequest
    derive: _execution_pb2.DeriveRequest
    move_data: MoveData
    create_context: _execution_pb2.CreateContextRequest
    def __init__(self, id: _Optional[int] = ..., free: _Optional[_Iterable[int]] = ..., crowded: _Optional[bool] = ..., attachment: _Optional[bytes] = ..., region: _Optional[int] = ..., run: _Optional[bytes] = ..., build: _Optional[_Union[Build, _Mapping]] = ..., load: _Optional[_Union[Load, _Mapping]] = ..., describe: _Optional[_Union[_execution_pb2.Empty, _Mapping]] = ..., put: _Optional[_Union[_execution_pb2.PutRequest, _Mapping]] = ..., fetch: _Optional[_Union[_execution_pb2.FetchRequest, _Mapping]] = ..., derive: _Optional[_Union[_execution_pb2.DeriveRequest, _Mapping]] = ..., move_data: _Optional[_Union[MoveData, _Mapping]] = ..., create_context: _Optional[_Union[_execution_pb2.CreateContextRequest, _Mapping]] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("id", "error", "detached", "seconds", "attachment", "region", "lent_region", "response", "built", "runtime", "cache_hit")
    ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    DETACHED_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    LENT_REGION_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    BUILT_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    CACHE_HIT_FIELD_NUMBER: _ClassVar[int]
    id: int
    error: _execution_pb2.Error
    detached: bool
    seconds: float
    attachment: bytes
    region: int
    lent_region: int
    response: bytes
    built: Built
    runtime: _execution_pb2.RuntimeInfo
    cache_hit: bool
    def __init__(self, id: _Optional[int] = ..., error: _Optional[_Union[_execution_pb2.Error, _Mapping]] = ..., detached: _Optional[bool] = ..., seconds: _Optional[float] = ..., attachment: _Optional[bytes] = ..., region: _Optional[int] = ..., lent_region: _Optional[int] = ..., response: _Optional[bytes] = ..., built: _Optional[_Union[Built, _Mapping]] = ..., runtime: _Optional[_Union[_execution_pb2.RuntimeInfo, _Mapping]] = ..., cache_hit: _Optional[bool] = ...) -> None: ...

class Build(_message.Message):
    __slots__ = ("source", "format", "digest", "platform", "shapes", "export", "export_offset")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    PLATFORM_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    EXPORT_FIELD_NUMBER: _ClassVar[int]
    EXPORT_OFFSET_FIELD_NUMBER: _ClassVar[int]
    source: _execution_pb2.CompileRequest
    format: str
    digest: str
    platform: str
    shapes: _containers.RepeatedCompositeFieldContainer[_execution_pb2.Shape]
    export: _execution_pb2.ExportRequest
    export_offset: int
    def __init__(self, source: _Optional[_Union[_execution_pb2.CompileRequest, _Mapping]] = ..., format: _Optional[str] = ..., digest: _Optional[str] = ..., platform: _Optional[str] = ..., shapes: _Optional[_Iterable[_Union[_execution_pb2.Shape, _Mapping]]] = ..., export: _Optional[_Union[_execution_pb2.ExportRequest, _Mapping]] = ..., export_offset: _Optional[int] = ...) -> None: ...

class Built(_message.Message):
    __slots__ = ("inputs", "outputs", "arguments", "weights", "artifact", "platform", "replicas", "needs_shapes", "fixed_time")
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    ARTIFACT_FIELD_NUMBER: _ClassVar[int]
    PLATFORM_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    NEEDS_SHAPES_FIELD_NUMBER: _ClassVar[int]
    FIXED_TIME_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorSpec]
    outputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorSpec]
    arguments: _containers.RepeatedScalarFieldContainer[int]
    weights: _containers.RepeatedScalarFieldContainer[int]
    artifact: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Value]
    platform: str
    replicas: int
    needs_shapes: bool
    fixed_time: bool
    def __init__(self, inputs: _Optional[_Iterable[_Union[_tensor_pb2.TensorSpec, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[_tensor_pb2.TensorSpec, _Mapping]]] = ..., arguments: _Optional[_Iterable[int]] = ..., weights: _Optional[_Iterable[int]] = ..., artifact: _Optional[_Iterable[_Union[_tensor_pb2.Value, _Mapping]]] = ..., platform: _Optional[str] = ..., replicas: _Optional[int] = ..., needs_shapes: _Optional[bool] = ..., fixed_time: _Optional[bool] = ...) -> None: ...

class Load(_message.Message):
    __slots__ = ("program", "built", "devices", "options", "weights")
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    BUILT_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    program: int
    built: Built
    devices: _containers.RepeatedScalarFieldContainer[str]
    options: _execution_pb2.CompileOptions
    weights: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, program: _Optional[int] = ..., built: _Optional[_Union[Built, _Mapping]] = ..., devices: _Optional[_Iterable[str]] = ..., options: _Optional[_Union[_execution_pb2.CompileOptions, _Mapping]] = ..., weights: _Optional[_Iterable[int]] = ...) -> None: ...

class Run(_message.Message):
    __slots__ = ("program", "buffers", "sent", "outputs", "keep", "donate", "launch_id", "context")
    class SentEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: _tensor_pb2.Tensor
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    BUFFERS_FIELD_NUMBER: _ClassVar[int]
    SENT_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    DONATE_FIELD_NUMBER: _ClassVar[int]
    LAUNCH_ID_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    program: int
    buffers: _containers.RepeatedScalarFieldContainer[int]
    sent: _containers.MessageMap[int, _tensor_pb2.Tensor]
    outputs: _containers.RepeatedScalarFieldContainer[int]
    keep: _containers.RepeatedScalarFieldContainer[int]
    donate: _containers.RepeatedScalarFieldContainer[int]
    launch_id: int
    context: int
    def __init__(self, program: _Optional[int] = ..., buffers: _Optional[_Iterable[int]] = ..., sent: _Optional[_Mapping[int, _tensor_pb2.Tensor]] = ..., outputs: _Optional[_Iterable[int]] = ..., keep: _Optional[_Iterable[int]] = ..., donate: _Optional[_Iterable[int]] = ..., launch_id: _Optional[int] = ..., context: _Optional[int] = ...) -> None: ...

class MoveData(_message.Message):
    __slots__ = ("request", "device")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    request: _execution_pb2.MoveDataRequest
    device: str
    def __init__(self, request: _Optional[_Union[_execution_pb2.MoveDataRequest, _Mapping]] = ..., device: _Optional[str] = ...) -> None: ...
