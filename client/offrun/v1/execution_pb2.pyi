from offrun.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Program(_message.Message):
    __slots__ = ("text", "data", "files", "jax_export")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    JAX_EXPORT_FIELD_NUMBER: _ClassVar[int]
    text: str
    data: bytes
    files: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Value]
    jax_export: JaxExport
    def __init__(self, text: _Optional[str] = ..., data: _Optional[bytes] = ..., files: _Optional[_Iterable[_Union[_tensor_pb2.Value, _Mapping]]] = ..., jax_export: _Optional[_Union[JaxExport, _Mapping]] = ...) -> None: ...

class JaxExport(_message.Message):
    __slots__ = ("inputs", "outputs", "kept_inputs", "platforms")
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    KEPT_INPUTS_FIELD_NUMBER: _ClassVar[int]
    PLATFORMS_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorSpec]
    outputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorSpec]
    kept_inputs: _containers.RepeatedScalarFieldContainer[int]
    platforms: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, inputs: _Optional[_Iterable[_Union[_tensor_pb2.TensorSpec, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[_tensor_pb2.TensorSpec, _Mapping]]] = ..., kept_inputs: _Optional[_Iterable[int]] = ..., platforms: _Optional[_Iterable[str]] = ...) -> None: ...

class CompileOptions(_message.Message):
    __slots__ = ("optimization_level", "fast_math", "replicas", "runtime_options")
    class RuntimeOptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    OPTIMIZATION_LEVEL_FIELD_NUMBER: _ClassVar[int]
    FAST_MATH_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    optimization_level: int
    fast_math: bool
    replicas: int
    runtime_options: _containers.ScalarMap[str, str]
    def __init__(self, optimization_level: _Optional[int] = ..., fast_math: _Optional[bool] = ..., replicas: _Optional[int] = ..., runtime_options: _Optional[_Mapping[str, str]] = ...) -> None: ...

class CompileRequest(_message.Message):
    __slots__ = ("program", "runtime", "params", "options", "input_names", "output_names", "executable", "untyped_params")
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    INPUT_NAMES_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_NAMES_FIELD_NUMBER: _ClassVar[int]
    EXECUTABLE_FIELD_NUMBER: _ClassVar[int]
    UNTYPED_PARAMS_FIELD_NUMBER: _ClassVar[int]
    program: Program
    runtime: str
    params: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Value]
    options: CompileOptions
    input_names: _containers.RepeatedScalarFieldContainer[str]
    output_names: _containers.RepeatedScalarFieldContainer[str]
    executable: int
    untyped_params: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, program: _Optional[_Union[Program, _Mapping]] = ..., runtime: _Optional[str] = ..., params: _Optional[_Iterable[_Union[_tensor_pb2.Value, _Mapping]]] = ..., options: _Optional[_Union[CompileOptions, _Mapping]] = ..., input_names: _Optional[_Iterable[str]] = ..., output_names: _Optional[_Iterable[str]] = ..., executable: _Optional[int] = ..., untyped_params: _Optional[_Iterable[int]] = ...) -> None: ...

class CompileResponse(_message.Message):
    __slots__ = ("lease", "executable", "inputs", "outputs", "runtime", "replicas", "needs_shapes")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    EXECUTABLE_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    NEEDS_SHAPES_FIELD_NUMBER: _ClassVar[int]
    lease: str
    executable: int
    inputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorSpec]
    outputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorSpec]
    runtime: str
    replicas: int
    needs_shapes: bool
    def __init__(self, lease: _Optional[str] = ..., executable: _Optional[int] = ..., inputs: _Optional[_Iterable[_Union[_tensor_pb2.TensorSpec, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[_tensor_pb2.TensorSpec, _Mapping]]] = ..., runtime: _Optional[str] = ..., replicas: _Optional[int] = ..., needs_shapes: _Optional[bool] = ...) -> None: ...

class SpecializeRequest(_message.Message):
    __slots__ = ("executable", "inputs")
    EXECUTABLE_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    executable: int
    inputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorSpec]
    def __init__(self, executable: _Optional[int] = ..., inputs: _Optional[_Iterable[_Union[_tensor_pb2.TensorSpec, _Mapping]]] = ...) -> None: ...

class SpecializeResponse(_message.Message):
    __slots__ = ("outputs",)
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorSpec]
    def __init__(self, outputs: _Optional[_Iterable[_Union[_tensor_pb2.TensorSpec, _Mapping]]] = ...) -> None: ...

class SourceRequest(_message.Message):
    __slots__ = ("executable",)
    EXECUTABLE_FIELD_NUMBER: _ClassVar[int]
    executable: int
    def __init__(self, executable: _Optional[int] = ...) -> None: ...

class ExportRequest(_message.Message):
    __slots__ = ("executable", "format", "options", "shapes", "existing")
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    EXECUTABLE_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    EXISTING_FIELD_NUMBER: _ClassVar[int]
    executable: int
    format: str
    options: _containers.ScalarMap[str, str]
    shapes: _containers.RepeatedCompositeFieldContainer[Shape]
    existing: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Value]
    def __init__(self, executable: _Optional[int] = ..., format: _Optional[str] = ..., options: _Optional[_Mapping[str, str]] = ..., shapes: _Optional[_Iterable[_Union[Shape, _Mapping]]] = ..., existing: _Optional[_Iterable[_Union[_tensor_pb2.Value, _Mapping]]] = ...) -> None: ...

class ExportResponse(_message.Message):
    __slots__ = ("files",)
    FILES_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Value]
    def __init__(self, files: _Optional[_Iterable[_Union[_tensor_pb2.Value, _Mapping]]] = ...) -> None: ...

class LoadRequest(_message.Message):
    __slots__ = ("executable", "device", "loaded")
    EXECUTABLE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    LOADED_FIELD_NUMBER: _ClassVar[int]
    executable: int
    device: str
    loaded: int
    def __init__(self, executable: _Optional[int] = ..., device: _Optional[str] = ..., loaded: _Optional[int] = ...) -> None: ...

class LoadResponse(_message.Message):
    __slots__ = ("loaded", "devices")
    LOADED_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    loaded: int
    devices: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, loaded: _Optional[int] = ..., devices: _Optional[_Iterable[str]] = ...) -> None: ...

class SetInputRequest(_message.Message):
    __slots__ = ("loaded", "name", "tensor", "index", "buffer")
    LOADED_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    BUFFER_FIELD_NUMBER: _ClassVar[int]
    loaded: int
    name: str
    tensor: _tensor_pb2.Tensor
    index: int
    buffer: int
    def __init__(self, loaded: _Optional[int] = ..., name: _Optional[str] = ..., tensor: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., index: _Optional[int] = ..., buffer: _Optional[int] = ...) -> None: ...

class LoadParamsRequest(_message.Message):
    __slots__ = ("loaded", "params")
    LOADED_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    loaded: int
    params: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Value]
    def __init__(self, loaded: _Optional[int] = ..., params: _Optional[_Iterable[_Union[_tensor_pb2.Value, _Mapping]]] = ...) -> None: ...

class ExecuteRequest(_message.Message):
    __slots__ = ("loaded", "inputs", "outputs", "call", "execution")
    LOADED_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_FIELD_NUMBER: _ClassVar[int]
    loaded: int
    inputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Value]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    call: bool
    execution: ExecutionOptions
    def __init__(self, loaded: _Optional[int] = ..., inputs: _Optional[_Iterable[_Union[_tensor_pb2.Value, _Mapping]]] = ..., outputs: _Optional[_Iterable[str]] = ..., call: _Optional[bool] = ..., execution: _Optional[_Union[ExecutionOptions, _Mapping]] = ...) -> None: ...

class ExecutionOptions(_message.Message):
    __slots__ = ("launch_id", "non_donatable_input_indices", "context", "results")
    LAUNCH_ID_FIELD_NUMBER: _ClassVar[int]
    NON_DONATABLE_INPUT_INDICES_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    launch_id: int
    non_donatable_input_indices: _containers.RepeatedScalarFieldContainer[int]
    context: int
    results: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, launch_id: _Optional[int] = ..., non_donatable_input_indices: _Optional[_Iterable[int]] = ..., context: _Optional[int] = ..., results: _Optional[_Iterable[int]] = ...) -> None: ...

class ExecuteResponse(_message.Message):
    __slots__ = ("outputs", "model_version")
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Value]
    model_version: int
    def __init__(self, outputs: _Optional[_Iterable[_Union[_tensor_pb2.Value, _Mapping]]] = ..., model_version: _Optional[int] = ...) -> None: ...

class FetchOutputRequest(_message.Message):
    __slots__ = ("loaded", "name", "index")
    LOADED_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    loaded: int
    name: str
    index: int
    def __init__(self, loaded: _Optional[int] = ..., name: _Optional[str] = ..., index: _Optional[int] = ...) -> None: ...

class TensorResponse(_message.Message):
    __slots__ = ("tensor",)
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    tensor: _tensor_pb2.Tensor
    def __init__(self, tensor: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class CreateContextRequest(_message.Message):
    __slots__ = ("runtime", "context")
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    runtime: str
    context: int
    def __init__(self, runtime: _Optional[str] = ..., context: _Optional[int] = ...) -> None: ...

class PutRequest(_message.Message):
    __slots__ = ("values", "device", "runtime")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Value]
    device: str
    runtime: str
    def __init__(self, values: _Optional[_Iterable[_Union[_tensor_pb2.Value, _Mapping]]] = ..., device: _Optional[str] = ..., runtime: _Optional[str] = ...) -> None: ...

class FetchRequest(_message.Message):
    __slots__ = ("buffers", "wait_only")
    BUFFERS_FIELD_NUMBER: _ClassVar[int]
    WAIT_ONLY_FIELD_NUMBER: _ClassVar[int]
    buffers: _containers.RepeatedScalarFieldContainer[int]
    wait_only: bool
    def __init__(self, buffers: _Optional[_Iterable[int]] = ..., wait_only: _Optional[bool] = ...) -> None: ...

class Shape(_message.Message):
    __slots__ = ("sizes",)
    SIZES_FIELD_NUMBER: _ClassVar[int]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, sizes: _Optional[_Iterable[int]] = ...) -> None: ...

class DeriveRequest(_message.Message):
    __slots__ = ("result", "source", "device", "full", "reshape", "swap_axes", "fill")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    FULL_FIELD_NUMBER: _ClassVar[int]
    RESHAPE_FIELD_NUMBER: _ClassVar[int]
    SWAP_AXES_FIELD_NUMBER: _ClassVar[int]
    FILL_FIELD_NUMBER: _ClassVar[int]
    result: int
    source: int
    device: str
    full: Shape
    reshape: Shape
    swap_axes: Shape
    fill: _tensor_pb2.Tensor
    def __init__(self, result: _Optional[int] = ..., source: _Optional[int] = ..., device: _Optional[str] = ..., full: _Optional[_Union[Shape, _Mapping]] = ..., reshape: _Optional[_Union[Shape, _Mapping]] = ..., swap_axes: _Optional[_Union[Shape, _Mapping]] = ..., fill: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class BuffersResponse(_message.Message):
    __slots__ = ("buffers", "device")
    BUFFERS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    buffers: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Value]
    device: str
    def __init__(self, buffers: _Optional[_Iterable[_Union[_tensor_pb2.Value, _Mapping]]] = ..., device: _Optional[str] = ...) -> None: ...

class MoveDataRequest(_message.Message):
    __slots__ = ("target", "source", "movements")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    MOVEMENTS_FIELD_NUMBER: _ClassVar[int]
    target: int
    source: _tensor_pb2.Value
    movements: _tensor_pb2.Tensor
    def __init__(self, target: _Optional[int] = ..., source: _Optional[_Union[_tensor_pb2.Value, _Mapping]] = ..., movements: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class PublishRequest(_message.Message):
    __slots__ = ("name", "executable", "batching", "max_batch_size", "buckets", "pad", "check_batching", "device", "instances")
    class BucketsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Shape
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Shape, _Mapping]] = ...) -> None: ...
    class PadEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    EXECUTABLE_FIELD_NUMBER: _ClassVar[int]
    BATCHING_FIELD_NUMBER: _ClassVar[int]
    MAX_BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    BUCKETS_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    CHECK_BATCHING_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    INSTANCES_FIELD_NUMBER: _ClassVar[int]
    name: str
    executable: int
    batching: bool
    max_batch_size: int
    buckets: _containers.MessageMap[str, Shape]
    pad: _containers.ScalarMap[str, float]
    check_batching: bool
    device: str
    instances: int
    def __init__(self, name: _Optional[str] = ..., executable: _Optional[int] = ..., batching: _Optional[bool] = ..., max_batch_size: _Optional[int] = ..., buckets: _Optional[_Mapping[str, Shape]] = ..., pad: _Optional[_Mapping[str, float]] = ..., check_batching: _Optional[bool] = ..., device: _Optional[str] = ..., instances: _Optional[int] = ...) -> None: ...

class ModelRequest(_message.Message):
    __slots__ = ("name", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class InferRequest(_message.Message):
    __slots__ = ("model", "version", "inputs", "outputs")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    model: str
    version: int
    inputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Value]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, model: _Optional[str] = ..., version: _Optional[int] = ..., inputs: _Optional[_Iterable[_Union[_tensor_pb2.Value, _Mapping]]] = ..., outputs: _Optional[_Iterable[str]] = ...) -> None: ...

class ModelInfo(_message.Message):
    __slots__ = ("name", "version", "state", "reason", "inputs", "outputs", "runtime", "device", "batching")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    BATCHING_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    state: str
    reason: str
    inputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorSpec]
    outputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorSpec]
    runtime: str
    device: str
    batching: bool
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ..., state: _Optional[str] = ..., reason: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[_tensor_pb2.TensorSpec, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[_tensor_pb2.TensorSpec, _Mapping]]] = ..., runtime: _Optional[str] = ..., device: _Optional[str] = ..., batching: _Optional[bool] = ...) -> None: ...

class ModelsResponse(_message.Message):
    __slots__ = ("models",)
    MODELS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[ModelInfo]
    def __init__(self, models: _Optional[_Iterable[_Union[ModelInfo, _Mapping]]] = ...) -> None: ...

class ReleaseRequest(_message.Message):
    __slots__ = ("handles", "end_lease")
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    END_LEASE_FIELD_NUMBER: _ClassVar[int]
    handles: _containers.RepeatedScalarFieldContainer[int]
    end_lease: bool
    def __init__(self, handles: _Optional[_Iterable[int]] = ..., end_lease: _Optional[bool] = ...) -> None: ...

class InfoRequest(_message.Message):
    __slots__ = ("runtime", "first_only", "device")
    RUNTIME_FIELD_NUMBER: _ClassVar[int]
    FIRST_ONLY_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    runtime: str
    first_only: bool
    device: str
    def __init__(self, runtime: _Optional[str] = ..., first_only: _Optional[bool] = ..., device: _Optional[str] = ...) -> None: ...

class RuntimeInfo(_message.Message):
    __slots__ = ("name", "version", "devices", "formats", "error")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    FORMATS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: str
    devices: _containers.RepeatedScalarFieldContainer[str]
    formats: _containers.RepeatedScalarFieldContainer[str]
    error: str
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ..., devices: _Optional[_Iterable[str]] = ..., formats: _Optional[_Iterable[str]] = ..., error: _Optional[str] = ...) -> None: ...

class InfoResponse(_message.Message):
    __slots__ = ("version", "runtimes", "limits", "memory_in_use", "leases", "compiles", "cache_hits")
    class LimitsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    RUNTIMES_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_IN_USE_FIELD_NUMBER: _ClassVar[int]
    LEASES_FIELD_NUMBER: _ClassVar[int]
    COMPILES_FIELD_NUMBER: _ClassVar[int]
    CACHE_HITS_FIELD_NUMBER: _ClassVar[int]
    version: str
    runtimes: _containers.RepeatedCompositeFieldContainer[RuntimeInfo]
    limits: _containers.ScalarMap[str, int]
    memory_in_use: int
    leases: int
    compiles: int
    cache_hits: int
    def __init__(self, version: _Optional[str] = ..., runtimes: _Optional[_Iterable[_Union[RuntimeInfo, _Mapping]]] = ..., limits: _Optional[_Mapping[str, int]] = ..., memory_in_use: _Optional[int] = ..., leases: _Optional[int] = ..., compiles: _Optional[int] = ..., cache_hits: _Optional[int] = ...) -> None: ...

class ClientMessage(_message.Message):
    __slots__ = ("requests", "chunk", "hello")
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    requests: _containers.RepeatedCompositeFieldContainer[Request]
    chunk: bytes
    hello: Hello
    def __init__(self, requests: _Optional[_Iterable[_Union[Request, _Mapping]]] = ..., chunk: _Optional[bytes] = ..., hello: _Optional[_Union[Hello, _Mapping]] = ...) -> None: ...

class ServerMessage(_message.Message):
    __slots__ = ("responses", "chunk", "welcome")
    RESPONSES_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    responses: _containers.RepeatedCompositeFieldContainer[Response]
    chunk: bytes
    welcome: Welcome
    def __init__(self, responses: _Optional[_Iterable[_Union[Response, _Mapping]]] = ..., chunk: _Optional[bytes] = ..., welcome: _Optional[_Union[Welcome, _Mapping]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("lease", "keep_for", "lane", "last_handle", "ticket")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    KEEP_FOR_FIELD_NUMBER: _ClassVar[int]
    LANE_FIELD_NUMBER: _ClassVar[int]
    LAST_HANDLE_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    lease: str
    keep_for: float
    lane: int
    last_handle: int
    ticket: str
    def __init__(self, lease: _Optional[str] = ..., keep_for: _Optional[float] = ..., lane: _Optional[int] = ..., last_handle: _Optional[int] = ..., ticket: _Optional[str] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("lease", "same_host", "shared_memory", "max_request_bytes")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    SAME_HOST_FIELD_NUMBER: _ClassVar[int]
    SHARED_MEMORY_FIELD_NUMBER: _ClassVar[int]
    MAX_REQUEST_BYTES_FIELD_NUMBER: _ClassVar[int]
    lease: str
    same_host: SameHostOffer
    shared_memory: bool
    max_request_bytes: int
    def __init__(self, lease: _Optional[str] = ..., same_host: _Optional[_Union[SameHostOffer, _Mapping]] = ..., shared_memory: _Optional[bool] = ..., max_request_bytes: _Optional[int] = ...) -> None: ...

class SameHostOffer(_message.Message):
    __slots__ = ("address", "ticket", "proof")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    PROOF_FIELD_NUMBER: _ClassVar[int]
    address: bytes
    ticket: str
    proof: str
    def __init__(self, address: _Optional[bytes] = ..., ticket: _Optional[str] = ..., proof: _Optional[str] = ...) -> None: ...

class Request(_message.Message):
    __slots__ = ("id", "timeout", "once", "settled", "dropped", "expected_bytes", "traceparent", "attachment", "chunked", "region", "execute", "compile", "load", "set_input", "fetch_output", "release", "info", "load_params", "put", "fetch", "derive", "move_data", "specialize", "source", "create_context", "infer", "model", "list_models", "publish", "unpublish", "export")
    ID_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    ONCE_FIELD_NUMBER: _ClassVar[int]
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_BYTES_FIELD_NUMBER: _ClassVar[int]
    TRACEPARENT_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    CHUNKED_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    EXECUTE_FIELD_NUMBER: _ClassVar[int]
    COMPILE_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    SET_INPUT_FIELD_NUMBER: _ClassVar[int]
    FETCH_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    LOAD_PARAMS_FIELD_NUMBER: _ClassVar[int]
    PUT_FIELD_NUMBER: _ClassVar[int]
    FETCH_FIELD_NUMBER: _ClassVar[int]
    DERIVE_FIELD_NUMBER: _ClassVar[int]
    MOVE_DATA_FIELD_NUMBER: _ClassVar[int]
    SPECIALIZE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    CREATE_CONTEXT_FIELD_NUMBER: _ClassVar[int]
    INFER_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    LIST_MODELS_FIELD_NUMBER: _ClassVar[int]
    PUBLISH_FIELD_NUMBER: _ClassVar[int]
    UNPUBLISH_FIELD_NUMBER: _ClassVar[int]
    EXPORT_FIELD_NUMBER: _ClassVar[int]
    id: int
    timeout: float
    once: bool
    settled: _containers.RepeatedScalarFieldContainer[int]
    dropped: _containers.RepeatedScalarFieldContainer[int]
    expected_bytes: int
    traceparent: str
    attachment: bytes
    chunked: int
    region: int
    execute: ExecuteRequest
    compile: CompileRequest
    load: LoadRequest
    set_input: SetInputRequest
    fetch_output: FetchOutputRequest
    release: ReleaseRequest
    info: InfoRequest
    load_params: LoadParamsRequest
    put: PutRequest
    fetch: FetchRequest
    derive: DeriveRequest
    move_data: MoveDataRequest
    specialize: SpecializeRequest
    source: SourceRequest
    create_context: CreateContextRequest
    infer: InferRequest
    model: ModelRequest
    list_models: Empty
    publish: PublishRequest
    unpublish: ModelRequest
    export: ExportRequest
    def __init__(self, id: _Optional[int] = ..., timeout: _Optional[float] = ..., once: _Optional[bool] = ..., settled: _Optional[_Iterable[int]] = ..., dropped: _Optional[_Iterable[int]] = ..., expected_bytes: _Optional[int] = ..., traceparent: _Optional[str] = ..., attachment: _Optional[bytes] = ..., chunked: _Optional[int] = ..., region: _Optional[int] = ..., execute: _Optional[_Union[ExecuteRequest, _Mapping]] = ..., compile: _Optional[_Union[CompileRequest, _Mapping]] = ..., load: _Optional[_Union[LoadRequest, _Mapping]] = ..., set_input: _Optional[_Union[SetInputRequest, _Mapping]] = ..., fetch_output: _Optional[_Union[FetchOutputRequest, _Mapping]] = ..., release: _Optional[_Union[ReleaseRequest, _Mapping]] = ..., info: _Optional[_Union[InfoRequest, _Mapping]] = ..., load_params: _Optional[_Union[LoadParamsRequest, _Mapping]] = ..., put: _Optional[_Union[PutRequest, _Mapping]] = ..., fetch: _Optional[_Union[FetchRequest, _Mapping]] = ..., derive: _Optional[_Union[DeriveRequest, _Mapping]] = ..., move_data: _Optional[_Union[MoveDataRequest, _Mapping]] = ..., specialize: _Optional[_Union[SpecializeRequest, _Mapping]] = ..., source: _Optional[_Union[SourceRequest, _Mapping]] = ..., create_context: _Optional[_Union[CreateContextRequest, _Mapping]] = ..., infer: _Optional[_Union[InferRequest, _Mapping]] = ..., model: _Optional[_Union[ModelRequest, _Mapping]] = ..., list_models: _Optional[_Union[Empty, _Mapping]] = ..., publish: _Optional[_Union[PublishRequest, _Mapping]] = ..., unpublish: _Optional[_Union[ModelRequest, _Mapping]] = ..., export: _Optional[_Union[ExportRequest, _Mapping]] = ...) -> None: ...

class Response(_message.Message):
    __slots__ = ("id", "attachment", "chunked", "region", "lent_region", "error", "execute", "compile", "load", "fetch_output", "info", "buffers", "specialize", "source", "model", "models", "export")
    ID_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    CHUNKED_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    LENT_REGION_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    EXECUTE_FIELD_NUMBER: _ClassVar[int]
    COMPILE_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    FETCH_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    BUFFERS_FIELD_NUMBER: _ClassVar[int]
    SPECIALIZE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    EXPORT_FIELD_NUMBER: _ClassVar[int]
    id: int
    attachment: bytes
    chunked: int
    region: int
    lent_region: int
    error: Error
    execute: ExecuteResponse
    compile: CompileResponse
    load: LoadResponse
    fetch_output: TensorResponse
    info: InfoResponse
    buffers: BuffersResponse
    specialize: SpecializeResponse
    source: CompileRequest
    model: ModelInfo
    models: ModelsResponse
    export: ExportResponse
    def __init__(self, id: _Optional[int] = ..., attachment: _Optional[bytes] = ..., chunked: _Optional[int] = ..., region: _Optional[int] = ..., lent_region: _Optional[int] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., execute: _Optional[_Union[ExecuteResponse, _Mapping]] = ..., compile: _Optional[_Union[CompileResponse, _Mapping]] = ..., load: _Optional[_Union[LoadResponse, _Mapping]] = ..., fetch_output: _Optional[_Union[TensorResponse, _Mapping]] = ..., info: _Optional[_Union[InfoResponse, _Mapping]] = ..., buffers: _Optional[_Union[BuffersResponse, _Mapping]] = ..., specialize: _Optional[_Union[SpecializeResponse, _Mapping]] = ..., source: _Optional[_Union[CompileRequest, _Mapping]] = ..., model: _Optional[_Union[ModelInfo, _Mapping]] = ..., models: _Optional[_Union[ModelsResponse, _Mapping]] = ..., export: _Optional[_Union[ExportResponse, _Mapping]] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("reason", "message")
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    reason: str
    message: str
    def __init__(self, reason: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...
