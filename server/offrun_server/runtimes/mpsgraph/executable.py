"""An MPSGraphExecutable, compiled from a plan or loaded from a package, and its runs."""

import functools
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import Foundation
import MetalPerformanceShadersGraph as mps
import objc

from offrun import CompileError, Error, ResourceExhausted, Unsupported
from offrun._dtypes import Array, checked_dtype
from offrun._programs.mpsgraph import PACKAGE_SUFFIX, write_folder

from .building import build, check_result, data_type, shaped_type
from .gpu import Buffer, Gpu
from .options import Options
from .plan import Plan, Port

_OUT_OF_MEMORY = ("MTLCommandBufferErrorDomain", 8)


def compilation_descriptor(options: Options) -> Any:
    descriptor = mps.MPSGraphCompilationDescriptor.alloc().init()
    descriptor.setOptimizationLevel_(getattr(mps, options.optimization_level))
    descriptor.setWaitForCompilationCompletion_(options.wait_for_compilation)
    if not options.type_inference:
        descriptor.disableTypeInference()
    if options.optimization_profile is not None:
        descriptor.setOptimizationProfile_(getattr(mps, options.optimization_profile))
    if options.fast_math:
        descriptor.setReducedPrecisionFastMath_(mps.MPSGraphReducedPrecisionFastMathAllowFP16Intermediates)
    return descriptor


class OpenPackage:
    """The folder stays for as long as this does, since MPSGraph may read it later."""

    def __init__(self, files: Mapping[str, Array], descriptor: Any) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="offrun-")
        path = Path(self._folder.name, f"program{PACKAGE_SUFFIX}")
        write_folder(path, files)
        url = Foundation.NSURL.fileURLWithPath_(str(path))
        self.native = mps.MPSGraphExecutable.alloc().initWithMPSGraphPackageAtURL_compilationDescriptor_(
            url, descriptor
        )
        if self.native is None:
            raise CompileError("MPSGraph cannot load the package; it is damaged, or for another platform or version")


def names_of(tensors: Any) -> list[str] | None:
    return None if tensors is None else [str(tensor.operation().name()) for tensor in tensors]


class Executable:
    """`feeds` and `targets` are the plan's inputs and outputs, in the order that the native executable has them.

    With `inline_callees`, callees become part of this graph, so that a package of it needs nothing else.
    """

    def __init__(self, gpu: Gpu, plan: Plan, inline_callees: bool = False) -> None:
        self._gpu, self._options, self._inputs, self._outputs = gpu, plan.options, plan.inputs, plan.outputs
        self._descriptor = compilation_descriptor(plan.options)
        self._encoding = threading.Lock()  # Apple does not promise that two threads can encode one executable.
        if plan.steps is None:
            self._package = OpenPackage(plan.files, self._descriptor)
            self.native, self.targets = self._package.native, plan.targets
        else:
            self._compile(plan, inline_callees)
        self.feeds = _feed_order(names_of(self.native.feedTensors()), plan)
        self.native.setOptions_(getattr(mps, plan.options.executable_options))
        self._input_types = [shaped_type(plan.inputs[index].dtype, plan.inputs[index].sizes) for index in self.feeds]
        self.native.specializeWithDevice_inputTypes_compilationDescriptor_(
            gpu.device, self._input_types, self._descriptor
        )

    def check_output_types(self) -> None:
        """Results are allocated from the plan, so MPSGraph must agree with it."""
        types = self.native.getOutputTypesWithDevice_inputTypes_compilationDescriptor_(
            self._gpu.device, self._input_types, self._descriptor
        )
        if types is None:
            return
        if len(types) != len(self.targets):
            raise CompileError(f"MPSGraph made {len(types)} outputs, but offrun expected {len(self.targets)}")
        for found, index in zip(types, self.targets, strict=True):
            check_result(found, self._outputs[index].dtype, self._outputs[index].sizes, f"output {index}")

    def _compile(self, plan: Plan, inline_callees: bool) -> None:
        graph = self._graph = mps.MPSGraph.alloc().init()
        graph.setOptions_(getattr(mps, plan.options.graph_options))
        self._placeholders = [
            graph.placeholderWithShape_dataType_name_(port.sizes, data_type(port.dtype), port.name)
            for port in plan.inputs
        ]
        self._callees = {} if inline_callees else {name: Executable(self._gpu, p) for name, p in plan.callees.items()}
        if self._callees:
            self._descriptor.setCallables_({name: callee.native for name, callee in self._callees.items()})
        call = functools.partial(self._inline, plan) if inline_callees else self._call
        self._results = build(graph, plan, self._placeholders, call)
        types = {
            tensor: mps.MPSGraphShapedType.alloc().initWithShape_dataType_(tensor.shape(), tensor.dataType())
            for tensor in graph.placeholderTensors()
        }
        self.native = graph.compileWithDevice_feeds_targetTensors_targetOperations_compilationDescriptor_(
            self._gpu.device, types, self._results, None, self._descriptor
        )
        if self.native is None:
            raise CompileError("MPSGraph could not compile the program; the server's log may say why")
        self.targets = [self._results.index(tensor) for tensor in self.native.targetTensors() or self._results]

    def _call(self, name: str, tensors: list[Any]) -> list[Any]:
        callee = self._callees[name]
        types = [shaped_type(callee._outputs[index].dtype, callee._outputs[index].sizes) for index in callee.targets]
        results = self._graph.callSymbolName_inputTensors_outputTypes_name_(
            name, [tensors[index] for index in callee.feeds], types, None
        )
        return [results[callee.targets.index(index)] for index in range(len(types))]

    def _inline(self, caller: Plan, name: str, tensors: list[Any]) -> list[Any]:
        callee = caller.callees[name]
        if callee.steps is None:
            raise Unsupported(f"the callable {name!r} is itself a package, so it cannot be saved inside another")
        return build(self._graph, callee, tensors, functools.partial(self._inline, callee))

    def run(self, arguments: Sequence[Buffer]) -> tuple[list[Buffer], Future[None]]:
        """The caller keeps the arguments and the outputs alive until the future is done."""
        outputs = [self._gpu.allocate(checked_dtype(port.dtype), port.shape) for port in self._outputs]
        feeds = [_tensor_data(*pair) for pair in zip(arguments, self._inputs, strict=True)]
        results = [_tensor_data(*pair) for pair in zip(outputs, self._outputs, strict=True)]
        through_graph = self._options.run_through == "graph"
        kind = mps.MPSGraphExecutionDescriptor if through_graph else mps.MPSGraphExecutableExecutionDescriptor
        descriptor, done = kind.alloc().init(), Future[None]()
        # A synchronous run needs the handler too, as nothing else tells of an error.
        descriptor.setCompletionHandler_(lambda _, error: _complete(done, error))
        descriptor.setWaitUntilCompleted_(self._options.synchronous)
        with self._encoding:
            (self._run_graph if through_graph else self._run_executable)(feeds, results, descriptor)
        return outputs, done

    def _run_executable(self, feeds: list[Any], results: list[Any], descriptor: Any) -> None:
        if self._options.synchronous:
            run = self.native.runWithMTLCommandQueue_inputsArray_resultsArray_executionDescriptor_
        else:
            run = self.native.runAsyncWithMTLCommandQueue_inputsArray_resultsArray_executionDescriptor_
        run(self._gpu.queue, [feeds[i] for i in self.feeds], [results[i] for i in self.targets], descriptor)

    def _run_graph(self, feeds: list[Any], results: list[Any], descriptor: Any) -> None:
        """The graph's synchronous selectors take no descriptor, so this one serves for both kinds of run."""
        descriptor.setCompilationDescriptor_(self._descriptor)
        self._graph.runAsyncWithMTLCommandQueue_feeds_targetOperations_resultsDictionary_executionDescriptor_(
            self._gpu.queue,
            dict(zip(self._placeholders, feeds, strict=True)),
            None,
            dict(zip(self._results, results, strict=True)),
            descriptor,
        )


def _feed_order(found: list[str] | None, plan: Plan) -> list[int]:
    """By name, since the order is not that of the placeholders, and can change in a package."""
    names = [port.name for port in plan.inputs]
    feeds = plan.feeds if found is None else found
    if feeds == names or not names:
        return list(range(len(names)))
    positions = {name: index for index, name in enumerate(names)}
    if feeds is None or len(set(feeds)) < len(feeds) or not set(feeds) <= set(names):
        raise CompileError(f"MPSGraph's feed tensors are {feeds}, which cannot be matched with the inputs {names}")
    return [positions[name] for name in feeds]


def _tensor_data(buffer: Buffer, port: Port) -> Any:
    if (buffer.dtype.name, list(buffer.shape)) != (port.dtype, port.shape):
        raise Error(f"{port.name!r} is {port.dtype}{port.shape}, but was given {buffer.dtype}{list(buffer.shape)}")
    data = mps.MPSGraphTensorData.alloc().initWithMTLBuffer_shape_dataType_(
        buffer.metal, port.sizes, data_type(port.dtype)
    )
    if data is None:
        raise ResourceExhausted("MPSGraph has no memory left for a tensor")
    return data


def _complete(done: Future[None], error: Any) -> None:
    """On one of Metal's threads, where an exception would become an Objective-C throw and end the process."""
    try:
        if error is None:
            done.set_result(None)
            return
        with objc.autorelease_pool():
            kind = ResourceExhausted if (str(error.domain()), error.code()) == _OUT_OF_MEMORY else Error
            done.set_exception(kind(f"the run failed on the GPU: {error.localizedDescription()}"))
    except Exception as unexpected:
        if not done.done():
            done.set_exception(unexpected)
