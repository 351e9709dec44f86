"""All that a compile is made from."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from .._dtypes import Array
from .._errors import CompileError, InvalidArgument
from .._tensor import as_array
from .._wire.tensors import Payload, read_layout
from ..v1 import execution_pb2 as pb
from .options import CompileOptions, options_to_proto
from .weights import Params, named_weights


@dataclasses.dataclass
class Source:
    """The first of `files` is the program itself. `settings` is the request without its tensors."""

    files: dict[str, Array]
    params: dict[str | int, Array] = dataclasses.field(default_factory=dict)
    settings: pb.CompileRequest = dataclasses.field(default_factory=pb.CompileRequest)

    @classmethod
    def of_bytes(cls, data: bytes | bytearray | memoryview, name: str = "program") -> "Source":
        return cls({name: np.frombuffer(data, np.uint8)})

    @classmethod
    def from_request(cls, request: pb.CompileRequest, memory: Array | bytes) -> "Source":
        files = {
            value.name: read_layout(value.tensor, len(memory), f"file {value.name!r}").view(memory)
            for value in request.program.files
        }
        if len(files) < len(request.program.files) or any(f.ndim != 1 or f.dtype != np.uint8 for f in files.values()):
            raise InvalidArgument("each of a program's files must be a uint8 vector with a name of its own")
        if inline := request.program.data or request.program.text.encode():
            files = {"": np.frombuffer(inline, np.uint8), **files}
        if not files or not len(next(iter(files.values()))):
            raise CompileError("the program is empty")
        params: dict[str | int, Array] = {}
        for position, value in enumerate(request.params):
            key = value.index if value.HasField("index") else value.name or position
            if key in params:
                raise InvalidArgument(f"weight {key!r} is given twice")
            params[key] = read_layout(value.tensor, len(memory), f"weight {key!r}").view(memory)
        settings = pb.CompileRequest()
        settings.CopyFrom(request)
        settings.ClearField("params")
        for field in ("text", "data", "files"):
            settings.program.ClearField(field)
        return cls(files, params, settings)

    @property
    def program(self) -> bytes:
        return next(iter(self.files.values())).tobytes()

    def amended(
        self,
        runtime: str | None,
        params: Params | None,
        options: CompileOptions | None,
        input_names: Sequence[str] | None,
        output_names: Sequence[str] | None,
    ) -> "Source":
        """Apply `compile`'s arguments over what a package has saved."""
        if runtime is not None:
            self.settings.runtime = runtime
        if options is not None:
            self.settings.options.CopyFrom(options_to_proto(options))
        for field, names in (("input_names", input_names), ("output_names", output_names)):
            if names is not None:
                if isinstance(names, str) or not all(isinstance(name, str) for name in names):
                    raise InvalidArgument(f"{field} is {names!r}, but must be a list of strings")
                getattr(self.settings, field)[:] = names
        untyped = {key: position in self.settings.untyped_params for position, key in enumerate(self.params)}
        for key, value in named_weights({} if params is None else params).items():
            self.params[key] = as_array(value, what=f"weight {key!r}")
            untyped[key] = type(value) in (bool, int, float, complex, list, tuple)
        self.settings.untyped_params[:] = [position for position, key in enumerate(self.params) if untyped[key]]
        return self

    def to_request(self) -> tuple[pb.CompileRequest, Payload]:
        payload = Payload([*self.files.values(), *self.params.values()])
        payload.shareable = False  # The server would copy it out, since it keeps a program and trusts no region.
        values = payload.values([*self.files, *self.params])
        request = pb.CompileRequest()
        request.CopyFrom(self.settings)
        request.program.files.extend(values[: len(self.files)])
        request.params.extend(values[len(self.files) :])
        return request, payload
