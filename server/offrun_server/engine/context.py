"""What every request handler works with."""

import dataclasses
from collections.abc import Coroutine
from typing import Any, TypeAlias

from offrun import InvalidArgument
from offrun._limits import Limits
from offrun._wire.messages import Attachment
from offrun._wire.regions import Region, RegionPool
from offrun._wire.tensors import Layout, read_layout
from offrun.v1 import tensor_pb2

from ..workers.supervisor import Supervisor

# A handler looks up its handles and takes its turns at once, so that requests take effect in the order of their
# arrival. It returns whatever is left to do.
Rest: TypeAlias = Coroutine[Any, Any, None] | None


@dataclasses.dataclass(frozen=True)
class Context:
    supervisor: Supervisor
    limits: Limits
    allow_native_code: bool
    regions: RegionPool = dataclasses.field(default_factory=RegionPool)

    def check_size(self, size: int, what: str) -> None:
        if size > self.limits.max_request_bytes:
            raise self.limits.refusal("max_request_bytes", f"{what} is {size} bytes")

    def layout(self, tensor: tensor_pb2.Tensor, attachment: Attachment, what: str) -> Layout:
        if tensor.data:
            raise InvalidArgument(f"{what} has `data`, but on a stream its bytes belong in the attachment")
        layout = read_layout(tensor, len(attachment), what)
        # With strides of zero, a few bytes can stand for any number.
        self.check_size(layout.nbytes, what)
        return layout

    def region(self, size: int, room: int = 0) -> Region:
        """Scratch memory that holds other clients' old data past `size`, so it must never be shared with one."""
        return Region(self.regions.take(max(size, min(room, self.limits.max_request_bytes))), size, self.regions)
