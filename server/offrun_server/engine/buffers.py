"""Data in workers: where it is, whose turn it is, and how it gets to where it is needed."""

import asyncio
from collections.abc import Iterable, Sequence
from types import TracebackType

from offrun import BufferLost, Error, InvalidArgument
from offrun._errors import error_for
from offrun._wire.messages import Attachment
from offrun._wire.regions import INLINE_BYTES
from offrun._wire.tensors import ANY_LENGTH, Layout, read_layout
from offrun.v1 import execution_pb2 as pb
from offrun.v1 import tensor_pb2

from ..workers import tasks_pb2
from ..workers.process import Worker, pinned
from ..workers.residents import Resident
from ..workers.tenants import Requester, Tenant
from .responses import output_layouts

_UNWRITTEN = Error.reason, "this buffer was never written"
_CONSUMED = InvalidArgument.reason, "this buffer was donated to a run, which consumed it; use that run's output"


class Block(Resident):
    """One tensor on one device of one worker."""

    __slots__ = ("device", "dtype", "shape")

    def __init__(self, worker: Worker, device: str) -> None:
        super().__init__(worker)
        self.device = device

    def set_type(self, layout: Layout, tenant: Tenant | None) -> Block:
        self.dtype, self.shape = layout.dtype, layout.shape
        self.charge(tenant, layout.nbytes)
        return self


class Buffer:
    """A tensor that a handle or a loaded executable owns. It exists before its contents do.

    A `private` one has no handle, so nothing can change it. A `shared` one has its blocks in common with another, so
    they must be copied before they are written.
    """

    __slots__ = ("_copies", "_failure", "_home", "last_write", "private", "reads", "shared")

    def __init__(self, private: bool = False) -> None:
        self.private = private
        self.shared = False
        self.last_write: asyncio.Future[None] | None = None
        self.reads: set[asyncio.Future[None]] = set()
        self._home: Block | None = None
        self._copies: dict[tuple[Worker, str], Block] = {}
        self._failure = _UNWRITTEN

    @property
    def nbytes(self) -> int:
        """What letting go of it would free, which is nothing if its contents are shared, lost or still to come."""
        return self._home.nbytes if self._home is not None and self._home.worker.alive and not self.shared else 0

    def fill(self, block: Block) -> None:
        self._home, self._copies, self.shared = block, {}, False

    def share(self, source: Buffer) -> None:
        """Take the source's present contents, or its failure. With no copy, since weights may fill half a device."""
        self._home, self._copies, self._failure = source._home, source._copies, source._failure
        self.shared = source.shared = True

    def spoil(self, error: Error) -> None:
        # Not the error itself: its traceback would keep other buffers alive.
        self._home, self._copies, self._failure = None, {}, (error.reason, str(error))

    def consume(self) -> None:
        self._home, self._copies, self._failure = None, {}, _CONSUMED

    def home(self, what: str = "the buffer") -> Block:
        """The contents, or the reason why there are none. Only for whoever has a turn."""
        if self._home is None:
            raise error_for(*self._failure)
        worker = self._home.worker
        if worker.replaced and (key := next((key for key in self._copies if key[0].alive), None)):
            self._home = self._copies[key]  # It has followed its lease to the next worker.
        elif not worker.alive:
            raise BufferLost(f"{what} was lost when the worker for {worker.runtime!r} {worker.fate}; give it again")
        return self._home

    def already_on(self, worker: Worker, device: str) -> Block | None:
        home = self.home()
        return home if home.worker is worker and home.device == device else self._copies.get((worker, device))

    async def on(self, worker: Worker, device: str, requester: Requester) -> Block:
        """The contents on that device. A copy is kept, so that a loop pays for the move once."""
        block = self.already_on(worker, device)
        if block is None:
            block = self._copies[worker, device] = await copy_block(self.home(), worker, device, requester)
        return block


class Turn:
    """A request's place in line for some buffers, taken as it arrives.

    Reads share a turn, and wait for the write before them. A write waits for everything before it. If the request
    fails, its error passes to the buffers that it was to make.
    """

    def __init__(
        self, reads: Iterable[Buffer] = (), writes: Iterable[Buffer] = (), makes: Sequence[Buffer] = ()
    ) -> None:
        self._over = asyncio.get_running_loop().create_future()
        self._reads, self._makes = list(reads), makes
        self._before = {buffer.last_write for buffer in self._reads}
        for buffer in (*writes, *makes):
            self._before.add(buffer.last_write)
            self._before.update(buffer.reads)
            buffer.last_write, buffer.reads = self._over, set()
        for buffer in self._reads:
            buffer.reads.add(self._over)

    async def __aenter__(self) -> None:
        for earlier in self._before:
            if earlier is not None and earlier is not self._over:
                await earlier

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None:
            for buffer in self._makes:
                buffer.spoil(error if isinstance(error, Error) else Error(repr(error)))
        for buffer in self._reads:
            buffer.reads.discard(self._over)
        if not self._over.done():
            self._over.set_result(None)


async def put_blocks(
    worker: Worker,
    device: str,
    tensors: Sequence[tensor_pb2.Tensor],
    attachment: Attachment,
    requester: Requester | None,
) -> list[Block]:
    """With no requester they are no lease's data."""
    blocks = [Block(worker, device) for _ in tensors]
    values = [tensor_pb2.Value(buffer=b.number, tensor=tensor) for b, tensor in zip(blocks, tensors, strict=True)]
    task = tasks_pb2.Task(put=pb.PutRequest(values=values, device=device))
    # A strided tensor may stand for far more bytes than it has.
    quick = len(attachment) <= INLINE_BYTES and not any(tensor.strides for tensor in tensors)
    await worker.ask(task, attachment, quick, requester, must_run=True)
    tenant = None if requester is None else requester.tenant
    return [
        block.set_type(read_layout(tensor, ANY_LENGTH), tenant) for block, tensor in zip(blocks, tensors, strict=True)
    ]


async def fetch_blocks(
    blocks: Sequence[Block], requester: Requester, lent: Attachment = b""
) -> tuple[pb.ExecuteResponse, Attachment]:
    """All must be in one worker."""
    task = tasks_pb2.Task(fetch=pb.FetchRequest(buffers=[block.number for block in blocks]))
    quick = sum(block.nbytes for block in blocks) <= INLINE_BYTES
    result, attachment = await blocks[0].worker.ask(task, lent, quick, requester)
    return pb.Response.FromString(result.response).execute, attachment


async def derive_block(
    worker: Worker, request: pb.DeriveRequest, requester: Requester, attachment: Attachment = b""
) -> Block:
    block = Block(worker, request.device)
    request.result = block.number
    result, _ = await worker.ask(tasks_pb2.Task(derive=request), attachment, requester=requester)
    return block.set_type(output_layouts(result.response)[0], requester.tenant)


async def copy_block(block: Block, worker: Worker, device: str, requester: Requester) -> Block:
    if block.worker is worker:
        return await derive_block(worker, pb.DeriveRequest(source=block.number, device=device), requester)
    with pinned([worker]):
        values, attachment = await fetch_blocks([block], requester)
        return (await put_blocks(worker, device, [values.outputs[0].tensor], attachment, requester))[0]
