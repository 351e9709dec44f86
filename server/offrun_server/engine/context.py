"""What every request handler works with."""

import dataclasses
from collections.abc import Coroutine
from typing import Any, TypeAlias

from offrun import InvalidArgument, ResourceExhausted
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
    max_request_bytes: int
    allow_native_code: bool
    regions: RegionPool = dataclasses.field(default_factory=RegionPool)

    def check_size(self, size: int, what: str) -> None:
        if size > self.max_request_bytes:
            raise ResourceExhausted(
                f"{what} is {size} bytes, but the server's --max-request-bytes is {self.max_request_bytes}"
            )

    def layout(self, tensor: tensor_pb2.Tensor, attachment: Attachment, what: str) -> Layout:
        if tensor.data:
            raise InvalidArgument(f"{what} has `data`, but on a stream its bytes belong in the attachment")
        layout = read_layout(tensor, len(attachment), what)
        # With strides of zero, a few bytes can stand for any number.
        self.check_size(layout.nbytes, what)
        return layout

    def region(self, size: int, room: int = 0) -> Region:
        """Scratch memory that holds other clients' old data past `size`, so it must never be shared with one."""
        return Region(self.regions.take(max(size, min(room, self.max_request_bytes))), size, self.regions)
