"""One version of a model, from its files to its last call."""

import asyncio
import logging
import time

import anyio.to_thread

from offrun import InvalidArgument, Unavailable, WorkerCrashed
from offrun._signature import Specs, spec_to_proto
from offrun.v1 import execution_pb2 as pb

from ..engine.engine import Engine
from ..engine.exchange import Exchange
from ..workers.tenants import Tenant
from .batching import Batching
from .calls import Form
from .config import Config
from .contents import read_source
from .directory import Stored
from .program import Program
from .scheduler import Scheduler
from .signature import Signature
from .stats import Stats
from .trials import Trials

log = logging.getLogger("offrun")


class Version:
    """Made by `load`, so it has been compiled, checked and warmed. `warm` is false while it recovers from a crash."""

    def __init__(self, engine: Engine, name: str, config: Config, program: Program) -> None:
        self.name, self.config = name, config
        self.number = 0  # Known once it is stored.
        self.runtime, self.device = program.runtime, program.device
        self.stats = Stats()
        self.builds: Tenant = program.lease  # It counts compiles and cache hits.
        self.loaded_at = time.time()
        self.warm, self.retired = True, False
        self.remark = ""
        self._engine, self._program = engine, program
        self._batching: Batching | None = None

    @classmethod
    async def load(cls, engine: Engine, name: str, stored: Stored, config: Config) -> Version:
        if config.options.insists_on_rows and not (config.options.batching or config.triton):
            raise InvalidArgument("max_batch_size has no effect unless batching is on")
        program = Program(engine)
        try:
            source = await anyio.to_thread.run_sync(read_source, stored, config.options)
            await program.load(source, config.options.device)
            del source
            version = cls(engine, name, config, program)
            await version._prepare()
        except BaseException:
            program.close()
            raise
        return version

    async def _prepare(self) -> None:
        program, (options, triton) = self._program, self.config
        if triton and program.runtime == "onnxruntime":  # To Triton, each -1 is a size of its own.
            program.unbind_names()
        self._signature = Signature(program, triton, triton.max_batch_size if triton else 0)
        if options.batching:
            try:
                self._batching = await self._checked_batching()
            except InvalidArgument as error:
                if triton is None:
                    raise
                self.remark = f"served unbatched: {error}"
                log.warning("model %r is %s", self.name, self.remark)
        if self._batching is not None:
            self._signature = self._batched_signature(self._batching)
        await Trials(program, self._signature).warm(self._batching)
        self.scheduler = Scheduler(self._engine, program, self._batching, options.instances, self.stats)

    def _batched_signature(self, batching: Batching) -> Signature:
        return Signature(self._program, self.config.triton, batching.max_rows)

    async def _checked_batching(self) -> Batching:
        options = self.config.options
        batching = Batching(self._program, options)
        trials = Trials(self._program, self._batched_signature(batching))
        if options.check_batching and (fault := await trials.find_batching_fault(batching)):
            raise InvalidArgument(
                f"check_batching found that batching would change results: {fault}. "
                "Leave batching off, or set check_batching to false if that is intended"
            )
        return batching

    @property
    def inputs(self) -> Specs:
        return self._signature.inputs

    @property
    def outputs(self) -> Specs:
        return self._signature.outputs

    @property
    def max_batch_size(self) -> int:
        """0 if the first axis is not a batch."""
        return self._signature.max_rows

    @property
    def batching(self) -> bool:
        return self._batching is not None

    async def check(self, exchange: Exchange) -> Form:
        program, context = self._program, self._engine.context
        infer, attachment = exchange.request.infer, exchange.attachment
        form = Form(infer, attachment, context, self.number, program, self._signature, self._batching)
        if program.needs_shapes and self._batching is None:  # So that no other call queues behind the compile.
            await program.specialize(form.types)
        return form

    async def recover(self) -> None:
        """Load it again after its worker has crashed, without waiting for a call to need it."""
        pause = 0.1
        while not self.retired:
            try:
                await Trials(self._program, self._signature).warm(self._batching)
                self.warm = True
                return
            except Exception as error:  # To give up would leave the server unready for good.
                if not isinstance(error, WorkerCrashed | Unavailable):
                    log.warning("model %r version %d cannot load again: %s", self.name, self.number, error)
                await asyncio.sleep(pause := min(2 * pause, 60))

    def retire(self) -> None:
        """Calls that it has taken finish first."""
        self.retired = True
        self.scheduler.when_empty(self._program.close)

    def describe(self) -> pb.ModelInfo:
        return pb.ModelInfo(
            name=self.name,
            version=self.number,
            state="ready" if self.warm else "loading",
            reason=self.remark if self.warm else "its worker is restarting",
            inputs=map(spec_to_proto, self.inputs.specs),
            outputs=map(spec_to_proto, self.outputs.specs),
            runtime=self.runtime,
            device=self.device,
            batching=self.batching,
        )
