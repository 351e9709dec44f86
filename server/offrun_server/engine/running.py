"""Handlers for the requests that run a program: calls, executions, and runs on stored inputs."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from offrun import Error, InvalidArgument
from offrun._dtypes import Shape
from offrun._signature import check_donations
from offrun._wire.messages import Attachment
from offrun._wire.regions import INLINE_BYTES
from offrun._wire.tensors import Layout
from offrun.v1 import execution_pb2 as pb
from offrun.v1 import tensor_pb2

from ..workers import tasks_pb2
from ..workers.process import Worker, pinned
from ..workers.residents import Resident
from .buffers import Block, Buffer, Turn
from .context import Context, Rest
from .exchange import Exchange
from .executables import MAX_SHAPES, Instance
from .loaded import Loaded, Plan
from .responses import output_layouts

_MAX_PLANS = 1024


class ExecuteContext(Resident):
    __slots__ = ()


class _Sent(NamedTuple):
    """An input whose bytes are in the request's attachment."""

    tensor: tensor_pb2.Tensor
    layout: Layout


@dataclasses.dataclass(slots=True)
class _Run:
    loaded: Loaded
    rows: Sequence[Sequence[Buffer | _Sent | None]]  # [device][input], with None for an embedded weight.
    returned: Sequence[int] = ()  # The outputs to answer with,
    results: Sequence[Buffer] = ()  # or the buffers for all of them.
    donated: Sequence[int] = ()
    launch_id: int = 0
    context: ExecuteContext | None = None
    buffers: list[Buffer] = dataclasses.field(init=False)
    consumed: list[Buffer] = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.buffers = [source for row in self.rows for source in row if isinstance(source, Buffer)]
        donated = [row[index] for row in self.rows for index in self.donated]
        self.consumed = [source for source in donated if isinstance(source, Buffer)]


def key_of(value: tensor_pb2.Value | pb.SetInputRequest | pb.FetchOutputRequest) -> str | int | None:
    return value.index if value.HasField("index") else value.name or None


class Running:
    def __init__(self, context: Context) -> None:
        self._context, self._supervisor = context, context.supervisor

    def execute(self, exchange: Exchange) -> Rest:
        request = exchange.request.execute
        if request.HasField("execution"):
            return self._execution(exchange, request)
        loaded = exchange.lease.get(request.loaded, Loaded, "loaded executable")
        key = request.SerializeToString()
        plan = loaded.plans.get(key)
        if plan is not None and plan.instance.worker.sound and plan.needs_bytes <= len(exchange.attachment):
            # The hot path: no coroutine, and no description is read again.
            instance, on_done = plan.instance, functools.partial(_answer_call, exchange, plan)
            if plan.answer_bytes > INLINE_BYTES:
                exchange.attachment = self._context.with_room(exchange.attachment, plan.answer_bytes)
            instance.worker.send(plan.task, exchange.attachment, on_done, instance.quick, exchange)
            return None
        _require_one_device(loaded)
        if not (request.inputs or request.outputs or request.call):
            return self._on_stored_inputs(exchange, loaded)
        run = _Run(loaded, [self._row(exchange, loaded, request.inputs)], _selected(loaded, request))
        # A buffer with a handle may change between calls, and must take its turn each time.
        reusable = all(buffer.private for buffer in run.buffers)
        return self._start(exchange, run, (loaded.plans, key) if reusable else None)

    def _on_stored_inputs(self, exchange: Exchange, loaded: Loaded) -> Rest:
        executable = loaded.executable
        stored = loaded.weights | loaded.stored_inputs
        if unset := [
            str(spec) for i, spec in enumerate(executable.inputs.specs) if i not in stored and not spec.embedded
        ]:
            raise InvalidArgument(f"cannot execute with inputs unset; call set_input for {unset[:12]}")
        loaded.stored_outputs = [Buffer(private=True) for _ in executable.outputs.specs]
        row = [stored.get(index) for index in range(len(executable.inputs))]
        return self._start(exchange, _Run(loaded, [row], results=loaded.stored_outputs))

    def _execution(self, exchange: Exchange, request: pb.ExecuteRequest) -> Rest:
        lease, options = exchange.lease, request.execution
        # These come first, so that a client which did not wait finds even a refusal in its buffers.
        results = [Buffer() for _ in options.results]
        try:
            for number, buffer in zip(options.results, results, strict=True):
                lease.add(number, buffer)
            loaded = lease.get(request.loaded, Loaded, "loaded executable")
            executable, devices = loaded.executable, len(loaded.devices)
            each, spare = divmod(len(request.inputs), devices)
            if spare or len(results) not in (0, devices * len(executable.outputs)):
                raise InvalidArgument(
                    f"{len(request.inputs)} inputs and {len(results)} results were given, but the program runs on "
                    f"{devices} devices, each with {len(executable.inputs)} and {len(executable.outputs)}"
                )
            if not results and len(executable.outputs):
                _require_one_device(loaded)
            rows = [self._row(exchange, loaded, request.inputs[n * each : (n + 1) * each]) for n in range(devices)]
            kept = set(map(executable.inputs.index, options.non_donatable_input_indices))
            donated = [
                index
                for index, spec in enumerate(executable.inputs.specs)
                if spec.donated and index not in kept and rows[0][index] is not loaded.weights.get(index)
            ]
            context = lease.get(options.context, ExecuteContext, "context") if options.context else None
            run = _Run(
                loaded,
                rows,
                () if results else _selected(loaded, request),
                results,
                donated,
                options.launch_id,
                context,
            )
            check_donations(run.consumed, run.buffers)
            if not set(results).isdisjoint(run.buffers):
                raise InvalidArgument("a run cannot take its own result as an input")
        except Error as error:
            for buffer in results:
                buffer.spoil(error)
            raise
        return self._start(exchange, run)

    def _row(
        self, exchange: Exchange, loaded: Loaded, values: Sequence[tensor_pb2.Value]
    ) -> list[Buffer | _Sent | None]:
        inputs, values = loaded.executable.inputs, list(values)
        row: dict[int, Buffer | _Sent] = dict(loaded.weights)
        for index, value in zip(inputs.bind([key_of(value) for value in values], loaded.weights), values, strict=True):
            if number := value.buffer:
                row[index] = exchange.lease.get(number, Buffer, "buffer")
            else:
                tensor = value.tensor
                row[index] = _Sent(tensor, self._context.layout(tensor, exchange.attachment, inputs.labels[index]))
        return list(map(row.get, range(len(inputs))))

    def _start(self, exchange: Exchange, run: _Run, remember: tuple[dict[bytes, Plan], bytes] | None = None) -> Rest:
        turn = Turn(run.buffers, run.consumed, run.results)

        async def rest() -> None:
            async with turn:
                instance, message, blocks = await self._prepare(run, exchange)
                exchange.check_wanted()
                worker, lease, device = instance.worker, exchange.lease, run.loaded.devices[0]
                made = [
                    Block(worker, each)
                    for each in run.loaded.devices
                    for _ in run.loaded.executable.outputs.specs
                    if run.results
                ]
                message.keep.extend([block.number for block in made])
                task = tasks_pb2.Task(run=message.SerializeToString(deterministic=True))
                with self._context.making(lease, self._growth(run, instance, exchange.attachment), device):
                    for buffer in run.consumed:
                        buffer.consume()
                    # A run that has consumed its inputs must happen, whether or not anybody still waits for it.
                    must_run = bool(run.donated)
                    result, attachment = await worker.ask(task, exchange.attachment, instance.quick, exchange, must_run)
                instance.fastest = min(instance.fastest, result.seconds)
                if made:
                    for buffer, block, layout in zip(run.results, made, output_layouts(result.response), strict=True):
                        buffer.fill(block.set_type(layout, lease))
                    if not instance.sized:
                        self._context.check_room(lease, 0, device)

            if remember is not None:
                plans, key = remember
                # A plan keeps its compiled code alive.
                if len(plans) >= (MAX_SHAPES if run.loaded.executable.built.needs_shapes else _MAX_PLANS):
                    del plans[next(iter(plans))]
                ends = [source.layout.end for source in run.rows[0] if isinstance(source, _Sent)]
                plans[key] = Plan(instance, task.SerializeToString(), max(ends, default=0), len(attachment), blocks)
            stored = run.results and run.results[0].private
            exchange.answer(pb.Response() if stored else result.response, attachment)

        return rest()

    def _growth(self, run: _Run, instance: Instance, lent: Attachment) -> int:
        """The bytes that the run will add to its lease."""
        self._context.check_size(max(instance.output_sizes, default=0), "the memory for an output")
        if not run.results:
            on_host = run.loaded.devices[0].startswith("cpu")
            size = sum(instance.output_sizes[index] for index in run.returned)
            self._context.check_answer(size, lent, instance.output_bytes if on_host else 0)
            return 0
        donated = sum(buffer.nbytes for buffer in run.consumed)
        return instance.output_bytes * len(run.rows) - donated

    async def _prepare(self, run: _Run, exchange: Exchange) -> tuple[Instance, tasks_pb2.Run, list[Block]]:
        """Check the inputs' types, which are known only now, and get the code and the data to the device."""
        executable, inputs = run.loaded.executable, run.loaded.inputs
        shapes = []
        for row in run.rows:
            typed: list[Any] = [
                source.home(label) if isinstance(source, Buffer) else spec if source is None else source.layout
                for source, spec, label in zip(row, inputs.specs, inputs.labels, strict=True)
            ]
            inputs.check((index, each.dtype, each.shape) for index, each in enumerate(typed))
            shapes.append([each.shape for each in typed])
        if any(other != shapes[0] for other in shapes):
            raise InvalidArgument(f"every device's inputs must have the same shapes, but they are {shapes}")

        worker = self._supervisor.worker(executable.runtime, exchange.lease, executable.digest)
        # An input may be in a worker that is about to be replaced, while the next one takes seconds to start.
        with pinned({worker, *(buffer.home().worker for buffer in run.buffers)}):
            return await self._place(run, shapes[0], worker, exchange)

    async def _place(
        self, run: _Run, shapes: Sequence[Shape], worker: Worker, exchange: Exchange
    ) -> tuple[Instance, tasks_pb2.Run, list[Block]]:
        executable = run.loaded.executable
        instance = await executable.instance(worker, run.loaded.devices, shapes, exchange)
        # A shared buffer is consumed like any other, but its memory is not the run's to reuse.
        shared = {i for row in run.rows for i in run.donated if isinstance(given := row[i], Buffer) and given.shared}
        donate = [index for index in run.donated if index not in shared] if shared else run.donated
        message = tasks_pb2.Run(program=instance.number, outputs=run.returned, donate=donate, launch_id=run.launch_id)
        if run.context is not None:
            if run.context.worker is not worker:
                raise InvalidArgument(f"the context does not belong to the running worker for {executable.runtime!r}")
            message.context = run.context.number
        blocks: list[Block] = []
        numbers: list[int] = []
        for device, row in zip(run.loaded.devices, run.rows, strict=True):
            for source in row:
                if isinstance(source, Buffer):
                    blocks.append(source.already_on(worker, device) or await source.on(worker, device, exchange))
                    numbers.append(blocks[-1].number)
                    continue
                if source is not None:
                    message.sent[len(numbers)].CopyFrom(source.tensor)
                numbers.append(0)
        message.buffers.extend(numbers)
        return instance, message, blocks

    async def create_context(self, exchange: Exchange) -> None:
        request = exchange.request.create_context
        supervisor = self._supervisor
        runtime = supervisor.provider(request.runtime or supervisor.installed[0]).name
        context = ExecuteContext(supervisor.worker(runtime, exchange.lease))
        await context.worker.ask(tasks_pb2.Task(create_context=pb.CreateContextRequest(context=context.number)))
        exchange.check_wanted()
        context.charge(exchange.lease)
        exchange.lease.add(request.context, context)
        exchange.answer(pb.Response())


def _answer_call(exchange: Exchange, plan: Plan, result: tasks_pb2.Result, attachment: Attachment) -> None:
    if result.HasField("error"):
        exchange.answer(pb.Response(error=result.error))
        return
    if result.seconds < plan.instance.fastest:
        plan.instance.fastest = result.seconds
    exchange.answer(result.response, attachment)


def _selected(loaded: Loaded, request: pb.ExecuteRequest) -> Sequence[int]:
    outputs = loaded.executable.outputs
    return outputs.indices(request.outputs) or range(len(outputs))


def _require_one_device(loaded: Loaded) -> None:
    if len(loaded.devices) > 1:
        raise InvalidArgument(
            f"the program runs on {len(loaded.devices)} devices; use execution() with a list of inputs for each"
        )
