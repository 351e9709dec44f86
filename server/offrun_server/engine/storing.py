"""Handlers for the requests that move data: stored inputs and outputs, weights and buffers."""

import contextlib
import math
from collections.abc import Callable, Sequence

from offrun import InvalidArgument
from offrun._array_ops import as_sizes, checked_shape
from offrun._wire.messages import Attachment
from offrun._wire.tensors import describe
from offrun.v1 import execution_pb2 as pb
from offrun.v1 import tensor_pb2

from ..workers import tasks_pb2
from .buffers import Block, Buffer, Turn, copy_block, derive_block, fetch_blocks, put_blocks
from .context import Context, Rest
from .exchange import Exchange
from .loaded import Loaded
from .running import key_of


class Storing:
    def __init__(self, context: Context) -> None:
        self._context, self._supervisor = context, context.supervisor

    def set_input(self, exchange: Exchange) -> Rest:
        request = exchange.request.set_input
        loaded = exchange.lease.get(request.loaded, Loaded, "loaded executable")
        return self._store(exchange, loaded, [request], loaded.stored_inputs.update)

    def load_params(self, exchange: Exchange) -> Rest:
        request = exchange.request.load_params
        loaded = exchange.lease.get(request.loaded, Loaded, "loaded executable")

        def keep(weights: dict[int, Buffer]) -> None:
            loaded.weights = loaded.weights | weights
            loaded.plans = {}  # A new dict, so that a call under way cannot add a plan with the old weights.
            for index in weights:
                loaded.stored_inputs.pop(index, None)

        return self._store(exchange, loaded, request.params, keep)

    def _store(
        self,
        exchange: Exchange,
        loaded: Loaded,
        values: Sequence[tensor_pb2.Value | pb.SetInputRequest],
        keep: Callable[[dict[int, Buffer]], None],
    ) -> Rest:
        inputs = loaded.executable.inputs
        indices = inputs.indices("" if (key := key_of(value)) is None else key for value in values)
        buffers = {index: Buffer(private=True) for index in indices}
        sources, sent, types, size = {}, {}, [], 0
        for index, value in zip(indices, values, strict=True):
            if value.buffer:  # Its type is checked when it is used, since it may not have one yet.
                sources[buffers[index]] = exchange.lease.get(value.buffer, Buffer, "buffer")
            else:
                layout = self._context.layout(value.tensor, exchange.attachment, inputs.labels[index])
                types.append((index, layout.dtype, layout.shape))
                size += layout.nbytes
                sent[buffers[index]] = value.tensor
        inputs.check(types)
        # Before anything is replaced, so that a refusal changes nothing.
        old = [loaded.stored_inputs.get(index) or loaded.weights.get(index) for index in indices]
        freed = sum(buffer.nbytes for buffer in old if buffer is not None)
        room = contextlib.ExitStack()
        room.enter_context(self._context.making(exchange.lease, size - freed, loaded.devices[0]))
        keep(buffers)
        turn = Turn(sources.values(), makes=list(buffers.values()))

        async def rest() -> None:
            async with turn:
                with room:
                    worker = self._supervisor.worker(loaded.executable.runtime, exchange.lease)
                    tensors = list(sent.values())
                    blocks = await put_blocks(worker, loaded.devices[0], tensors, exchange.attachment, exchange)
                for buffer, block in zip(sent, blocks, strict=True):
                    buffer.fill(block)
                for buffer, source in sources.items():
                    buffer.share(source)
            exchange.answer(pb.Response())

        return rest()

    def fetch_output(self, exchange: Exchange) -> Rest:
        request = exchange.request.fetch_output
        loaded = exchange.lease.get(request.loaded, Loaded, "loaded executable")
        outputs = loaded.executable.outputs
        index = outputs.index("" if (key := key_of(request)) is None else key)
        if loaded.stored_outputs is None:
            raise InvalidArgument(f"there is no output {outputs.names[index]!r} to fetch yet; call execute first")
        buffer = loaded.stored_outputs[index]
        turn = Turn([buffer])

        async def rest() -> None:
            async with turn:
                block = buffer.home(outputs.labels[index])
                values, attachment = await self._fetch([block], exchange)
            exchange.answer(pb.Response(fetch_output=pb.TensorResponse(tensor=values.outputs[0].tensor)), attachment)

        return rest()

    def put(self, exchange: Exchange) -> Rest:
        request = exchange.request.put
        tensors = [value.tensor for value in request.values]
        layouts = [self._context.layout(tensor, exchange.attachment, "a tensor") for tensor in tensors]
        size = sum(layout.nbytes for layout in layouts)
        self._context.check_size(size, "the request")
        buffers = [Buffer() for _ in tensors]
        numbers = [exchange.lease.add(value.buffer, b) for value, b in zip(request.values, buffers, strict=True)]
        turn = Turn(makes=buffers)

        async def rest() -> None:
            async with turn:
                runtime, device = await self._supervisor.find_device(request.device, request.runtime)
                worker = self._supervisor.worker(runtime, exchange.lease)
                with self._context.making(exchange.lease, size, device):
                    blocks = await put_blocks(worker, device, tensors, exchange.attachment, exchange)
                for buffer, block in zip(buffers, blocks, strict=True):
                    buffer.fill(block)
            exchange.answer(_made(numbers, blocks, device))

        return rest()

    def fetch(self, exchange: Exchange) -> Rest:
        request = exchange.request.fetch
        buffers = [exchange.lease.get(number, Buffer, "buffer") for number in request.buffers]
        turn = Turn(buffers)

        async def rest() -> None:
            async with turn:
                blocks = [buffer.home() for buffer in buffers]
                if request.wait_only or not blocks:
                    exchange.answer(pb.Response())
                    return
                first = blocks[0]
                for index, block in enumerate(blocks):
                    if block.worker is not first.worker:  # One worker writes the whole attachment.
                        blocks[index] = await copy_block(block, first.worker, first.device, exchange)
                values, attachment = await self._fetch(blocks, exchange)
            exchange.answer(pb.Response(execute=values), attachment)

        return rest()

    async def _fetch(self, blocks: Sequence[Block], exchange: Exchange) -> tuple[pb.ExecuteResponse, Attachment]:
        size = sum(block.nbytes for block in blocks)  # One buffer may be named any number of times.
        self._context.check_size(size, "the answer")
        self._context.check_answer(size, exchange.attachment)
        return await fetch_blocks(blocks, exchange, self._context.with_room(exchange.attachment, size))

    def derive(self, exchange: Exchange) -> Rest:
        request = exchange.request.derive
        self._context.check_rank(request.full.sizes or request.reshape.sizes, "the buffer")
        source, full_bytes = None, 0
        if request.HasField("full"):
            fill = self._context.layout(request.fill, exchange.attachment, "fill")
            if fill.shape:
                raise InvalidArgument(f"fill has the shape {list(fill.shape)}, but must be a scalar")
            full_bytes = math.prod(checked_shape(request.full.sizes)) * fill.dtype.itemsize
            self._context.check_size(full_bytes, "the buffer")
        else:
            as_sizes(request.reshape.sizes)
            source = exchange.lease.get(request.source, Buffer, "buffer")
        result = Buffer()
        number = exchange.lease.add(request.result, result)
        turn = Turn([] if source is None else [source], makes=[result])

        async def rest() -> None:
            async with turn:
                block = None if source is None else source.home()
                if block is not None and not request.device:
                    worker, request.device = block.worker, block.device
                else:
                    runtime, request.device = await self._supervisor.find_device(request.device)
                    worker = self._supervisor.worker(runtime, exchange.lease)
                with self._context.making(exchange.lease, block.nbytes if block else full_bytes, request.device):
                    if block is not None:
                        if block.worker is not worker:
                            block = await copy_block(block, worker, request.device, exchange)
                        request.source = block.number
                    made = await derive_block(worker, request, exchange, exchange.attachment)
                result.fill(made)
            exchange.answer(_made([number], [made], made.device))

        return rest()

    def move_data(self, exchange: Exchange) -> Rest:
        request = exchange.request.move_data
        target = exchange.lease.get(request.target, Buffer, "buffer")
        self._context.layout(request.movements, exchange.attachment, "movements")
        source = exchange.lease.get(request.source.buffer, Buffer, "buffer") if request.source.buffer else None
        if source is None:
            self._context.layout(request.source.tensor, exchange.attachment, "source")
        turn = Turn([] if source is None else [source], [target])

        async def rest() -> None:
            async with turn:
                home = target.home()
                if target.shared:
                    with self._context.making(exchange.lease, home.nbytes, home.device):
                        home = await copy_block(home, home.worker, home.device, exchange)
                request.target = home.number
                if source is not None:
                    read = await source.on(home.worker, home.device, exchange)
                    request.source.buffer = read.number
                exchange.check_wanted()
                task = tasks_pb2.Task(move_data=tasks_pb2.MoveData(request=request, device=home.device))
                await home.worker.ask(task, exchange.attachment, requester=exchange)
                target.fill(home)  # Its copies elsewhere are stale now.
            exchange.answer(pb.Response())

        return rest()


def _made(numbers: Sequence[int], blocks: Sequence[Block], device: str) -> pb.Response:
    values = [
        tensor_pb2.Value(buffer=number, tensor=describe(block.dtype, block.shape))
        for number, block in zip(numbers, blocks, strict=True)
    ]
    return pb.Response(buffers=pb.BuffersResponse(buffers=values, device=device))
