"""All that a compile is made from."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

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
    package_inputs: list[str] | None = None  # The names in a package's signature, which leaves out its weights.

    @classmethod
    def of_bytes(cls, data: bytes | bytearray | memoryview, name: str = "program") -> Source:
        return cls({name: np.frombuffer(data, np.uint8)})

    @classmethod
    def from_request(cls, request: pb.CompileRequest, memory: Array | bytes) -> Source:
        files = {
            value.name: read_layout(value.tensor, len(memory), f"file {value.name!r}").view(memory)
            for value in request.program.files
        }
        if len(files) < len(request.program.files) or any(f.ndim != 1 or f.dtype != np.uint8 for f in files.values()):
            raise InvalidArgument("each of a program's files must be a uint8 vector with a name of its own")
        if request.program.data and request.program.text:
            raise InvalidArgument("the program has both text and data; give one")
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
    ) -> Source:
        """Apply `compile`'s arguments over what a package has saved."""
        if runtime is not None:
            self.settings.runtime = runtime
        if options is not None:
            self.settings.options.CopyFrom(options_to_proto(options))
        for field, names in (("input_names", input_names), ("output_names", output_names)):
            if names is not None and (isinstance(names, str) or not all(isinstance(name, str) for name in names)):
                raise InvalidArgument(f"{field} is {names!r}, but must be a list of strings")
        weights = named_weights({} if params is None else params)
        if self.package_inputs is not None:
            weights, input_names = self._in_programs_terms(self.package_inputs, weights, input_names)
        if input_names is not None:
            self.settings.input_names[:] = input_names
        if output_names is not None:
            self.settings.output_names[:] = output_names
        untyped = {key: position in self.settings.untyped_params for position, key in enumerate(self.params)}
        for key, value in weights.items():
            self.params[key] = as_array(value, what=f"weight {key!r}")
            untyped[key] = type(value) in (bool, int, float, complex, list, tuple)
        self.settings.untyped_params[:] = [position for position, key in enumerate(self.params) if untyped[key]]
        return self

    def _in_programs_terms(
        self, shown: list[str], weights: Mapping[str | int, Any], names: Sequence[str] | None
    ) -> tuple[dict[str | int, Any], list[str] | None]:
        """A caller goes by the inputs that a package shows, but the server by all those of the program inside."""
        saved = list(self.settings.input_names)
        known_as: dict[str | int, str] = dict(enumerate(shown))
        renames_all = names is not None and len(names) == len(shown)
        if names and renames_all:
            known_as.update(zip(names, shown, strict=True))
        bound: dict[str | int, Any] = {}
        for key, value in weights.items():
            if isinstance(key, int) and key not in known_as:
                raise InvalidArgument(f"there is no input {key}; the package has {len(shown)}: {shown[:12]}")
            name = known_as.get(key, key)
            if name in bound:
                raise InvalidArgument(f"input {name!r} is given twice")
            # The server gives such names only after it has bound the weights.
            if self.params and saved == shown and name not in self.params:
                raise InvalidArgument(
                    f"params cannot bind {key!r}, since the package was saved with input_names for only the inputs "
                    "that its weights left; use load_params, or save it with a name for every input"
                )
            bound[name] = value
        if not names:
            return bound, None

        left = [name for name in shown if name not in bound]
        if not renames_all and len(names) != len(left):
            raise InvalidArgument(f"input_names is {list(names)}, but the package's inputs are {shown[:12]}")
        renamed = dict(zip(shown if renames_all else left, names, strict=True))
        # Weights are found by their saved names, so only the inputs that are left take new ones.
        return bound, [name if name in bound else renamed.get(name, name) for name in saved or left]

    def to_request(self) -> tuple[pb.CompileRequest, Payload]:
        payload = Payload([*self.files.values(), *self.params.values()])
        payload.shareable = False  # The server would copy it out, since it keeps a program and trusts no region.
        values = payload.values([*self.files, *self.params])
        request = pb.CompileRequest()
        request.CopyFrom(self.settings)
        request.program.files.extend(values[: len(self.files)])
        request.params.extend(values[len(self.files) :])
        return request, payload
