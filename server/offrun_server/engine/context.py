"""What every request handler works with."""

import contextlib
import dataclasses
from collections.abc import Coroutine, Iterator, Sized
from typing import Any

import anyio.to_thread

from offrun import InvalidArgument
from offrun._limits import Limits
from offrun._wire.messages import CHUNK_BYTES, Attachment, view_of
from offrun._wire.regions import INLINE_BYTES, Region, RegionPool
from offrun._wire.tensors import Layout, Payload, read_layout
from offrun.v1 import execution_pb2 as pb
from offrun.v1 import tensor_pb2

from ..workers.supervisor import Supervisor
from .leases import Lease

# A handler looks up its handles and takes its turns at once, so that requests take effect in the order of their
# arrival. It returns whatever is left to do.
type Rest = Coroutine[Any, Any, None] | None


@dataclasses.dataclass(frozen=True)
class Context:
    supervisor: Supervisor
    limits: Limits
    allow_native_code: bool
    regions: RegionPool = dataclasses.field(default_factory=RegionPool)

    def check_size(self, size: int, what: str) -> None:
        if size > self.limits.max_request_bytes:
            raise self.limits.refusal("max_request_bytes", f"{what} is {size} bytes")

    def check_rank(self, shape: Sized, what: str) -> None:
        if len(shape) > self.limits.max_rank:
            raise self.limits.refusal("max_rank", f"{what} has {len(shape)} axes")

    def check_program(self, program: pb.Program) -> None:
        """It needs only the description, so it can come before the upload."""
        size = len(program.data) or len(program.text) or sum(sum(file.tensor.shape[:1]) for file in program.files[:1])
        self.limits.check("max_program_bytes", size, "the program is {} bytes")

    def layout(self, tensor: tensor_pb2.Tensor, attachment: Attachment, what: str) -> Layout:
        if tensor.data:
            raise InvalidArgument(f"{what} has `data`, but on a stream its bytes belong in the attachment")
        self.check_rank(tensor.shape, what)
        layout = read_layout(tensor, len(attachment), what)
        # With strides of zero, a few bytes can stand for any number.
        self.check_size(layout.nbytes, what)
        return layout

    def region(self, size: int, room: int = 0) -> Region:
        """Scratch memory that holds other clients' old data past `size`, so it must never be shared with one."""
        capacity = max(size, room) if room <= self.limits.max_request_bytes else size
        self.supervisor.memory.check(capacity, "the request")
        region = Region(self.regions.take(capacity), size, self.regions)
        self.supervisor.memory.count(region, capacity)
        return region

    def with_room(self, attachment: Attachment, room: int) -> Attachment:
        """The same bytes where an answer of `room` bytes fits too, or a worker would fill fresh pages with that."""
        if isinstance(attachment, Region):
            if attachment.pool is None or attachment.segment.capacity >= room:  # A client's own is left alone.
                return attachment
        elif max(len(attachment), room) <= INLINE_BYTES:
            return attachment
        region = self.region(len(attachment), room)
        region.memory.data[:] = view_of(attachment)
        return region

    def attach(self, payload: Payload, lent: Attachment = b"") -> Attachment:
        """A payload's bytes, over those of `lent` if they fit there."""
        if payload.size <= INLINE_BYTES:
            return payload.tobytes()
        region = self._region_for(payload, lent)
        payload.write(region.memory)
        return region

    async def attach_aside(self, payload: Payload) -> Attachment:
        """The same, without holding up the loop for a large copy."""
        if payload.size <= CHUNK_BYTES:
            return self.attach(payload)
        region = self._region_for(payload, b"")
        await anyio.to_thread.run_sync(payload.write, region.memory)
        return region

    def _region_for(self, payload: Payload, lent: Attachment) -> Region:
        if isinstance(lent, Region) and lent.segment.capacity >= payload.size:
            lent.size = payload.size
            return lent
        return self.region(payload.size)

    def check_answer(self, size: int, lent: Attachment, made_first: int = 0) -> None:
        """Whether there is memory for an answer of this size, which goes in the request's own region if it fits."""
        if size > INLINE_BYTES:
            fits = isinstance(lent, Region) and lent.segment.capacity >= size
            self.supervisor.memory.check(made_first + (0 if fits else size), "the answer")

    def check_room(self, lease: Lease, size: int, device: str) -> None:
        """Whether the lease may keep this many more bytes. A device other than the CPU says itself when it is full."""
        if size > 0 and device.startswith("cpu"):
            self.supervisor.memory.check(size, "the data")
        needed = self.supervisor.bytes_held_by(lease) + lease.reserved_bytes + size
        self.limits.check("max_lease_bytes", needed, "this client's data would take {} bytes of memory")

    @contextlib.contextmanager
    def making(self, lease: Lease, size: int, device: str) -> Iterator[None]:
        """Hold room for buffers while they are made, so that requests that come together cannot each take it."""
        size = max(size, 0)
        if size:
            self.check_room(lease, size, device)
        lease.reserved_bytes += size
        try:
            yield
        finally:
            lease.reserved_bytes -= size
