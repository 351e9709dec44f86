"""Stands in for MPSGraph's classes. Feeds change their order at each compile and save, and runs end on another thread.

Faults, each switched on by a file of its name: `hold` keeps runs from starting, `fail` has them end with an error
whose code is the file's text, and `no-feed-tensors` has a loaded package keep its feeds' order and not tell it.
"""

import functools
import pickle
import plistlib
import time
import weakref

import _bridge
import numpy as np
from _bridge import FOLDER, MACOS, NSObject, abort, enum, require, switched_on, version
from _ops import DTYPES, OPS
from _programs import CALL, PLACEHOLDER, Node, Program, Result, compute
from Foundation import NSData, NSError

__getattr__ = enum

_DATA_TYPES = {dtype: code for code, dtype in DTYPES.items()}
# A size that is not fixed is tried with each of these, to see which of a result's sizes depend on it.
_TRIAL_SIZES = (2, 3)


def _shuffled(feeds):
    """Every feed moves, if there are several."""
    return [*feeds[1:], *feeds[:1]]


class _Settings(NSObject):
    """A descriptor: any setter in Apple's table stores its value."""

    def init(self):
        self._values = {}
        return self

    def _method(self, name):
        if name.startswith("set"):
            return functools.partial(self._values.__setitem__, name[3].lower() + name[4:-1])
        return super()._method(name)

    @classmethod
    def _of(cls, selector, arguments):
        names = [name[0].lower() + name[1:] for name in selector.removeprefix("descriptorWith").split("_")[:-1]]
        return cls(values=dict(zip(names, arguments, strict=True)))


class MPSGraphCompilationDescriptor(_Settings):
    def disableTypeInference(self):
        self._values["typeInference"] = False


class MPSGraphExecutionDescriptor(_Settings):
    pass


class MPSGraphExecutableExecutionDescriptor(_Settings):
    pass


class MPSGraphExecutableSerializationDescriptor(_Settings):
    pass


class MPSGraphConvolution2DOpDescriptor(_Settings):
    pass


class MPSGraphPooling2DOpDescriptor(_Settings):
    pass


for _class, _selector in {
    MPSGraphConvolution2DOpDescriptor: "descriptorWithStrideInX_strideInY_dilationRateInX_dilationRateInY_groups_"
    "paddingLeft_paddingRight_paddingTop_paddingBottom_paddingStyle_dataLayout_weightsLayout_",
    MPSGraphPooling2DOpDescriptor: "descriptorWithKernelWidth_kernelHeight_strideInX_strideInY_dilationRateInX_"
    "dilationRateInY_paddingLeft_paddingRight_paddingTop_paddingBottom_paddingStyle_dataLayout_",
}.items():
    setattr(_class, _selector, classmethod(lambda cls, *arguments, selector=_selector: cls._of(selector, arguments)))


def _settings(descriptor):
    return {} if descriptor is None else dict(descriptor._values)


class MPSGraphDevice(NSObject):
    @classmethod
    def deviceWithMTLDevice_(cls, device):
        return cls()


class _Typed(NSObject):
    def shape(self):
        return self._type[1]

    def dataType(self):
        return _DATA_TYPES[self._type[0]]


class MPSGraphType(_Typed):
    pass


class MPSGraphShapedType(MPSGraphType):
    def initWithShape_dataType_(self, shape, data_type):
        self._type = DTYPES[data_type], tuple(shape)
        return self


class MPSGraphOperation(NSObject):
    def name(self):
        return self._name


class MPSGraphTensor(_Typed):
    def operation(self):
        return MPSGraphOperation(name=self._name)


class MPSGraphTensorData(_Typed):
    def initWithMTLBuffer_shape_dataType_(self, buffer, shape, data_type):
        # It may not retain the buffer.
        self._buffer, self._type = weakref.ref(buffer), (DTYPES[data_type], tuple(shape))
        needed = int(np.prod(shape)) * self._type[0].itemsize
        require(0 < needed <= len(buffer._memory), f"a buffer of {len(buffer._memory)} bytes for {self._type}")
        return self

    def _array(self):
        require(self._buffer() is not None, "a run's buffer was released")
        return np.ndarray(self._type[1], self._type[0], self._buffer()._memory)


class MPSGraph(NSObject):
    def init(self):
        self._nodes, self._tensors = [], []
        return self

    def _method(self, name):
        return functools.partial(self._op, name) if name in OPS else super()._method(name)

    def _add(self, selector, arguments, name, dtype, trials):
        shape = tuple(size if size == other else -1 for size, other in zip(trials[0], trials[-1], strict=True))
        name = name or f"mps_{selector.partition('With')[0]}"
        fields = {"nodes": self._nodes, "node": len(self._nodes), "type": (dtype, shape), "trials": trials}
        self._nodes.append(Node(selector, list(map(self._plain, arguments)), name))
        self._tensors.append(MPSGraphTensor(name=name, **fields))
        return self._tensors[-1]

    def _plain(self, argument):
        if isinstance(argument, MPSGraphTensor):
            require(argument._nodes is self._nodes, "a tensor of another graph")
            return Result(argument._node)
        if isinstance(argument, list | tuple):
            return list(map(self._plain, argument))
        if isinstance(argument, NSData):
            return argument._bytes
        return _settings(argument) if isinstance(argument, _Settings) else argument

    def _op(self, selector, *arguments):
        *arguments, name = arguments if selector.endswith("_name_") else (*arguments, None)

        def on_zeros(trial):
            plain = [
                np.zeros(each._trials[trial], each._type[0]) if isinstance(each, MPSGraphTensor) else self._plain(each)
                for each in arguments
            ]
            return compute(selector, plain)

        dynamic = any(isinstance(each, MPSGraphTensor) and -1 in each._type[1] for each in arguments)
        results = [on_zeros(trial) for trial in ((0, -1) if dynamic else (0,))]
        return self._add(selector, arguments, name, results[0].dtype, [result.shape for result in results])

    def setOptions_(self, options):
        pass

    def placeholderWithShape_dataType_name_(self, shape, data_type, name):
        require(0 not in shape, "a placeholder of no size")
        trials = [tuple(trial if size == -1 else size for size in shape) for trial in _TRIAL_SIZES]
        return self._add(PLACEHOLDER, [], name, DTYPES[data_type], trials)

    def placeholderTensors(self):
        return tuple(tensor for tensor in self._tensors if self._nodes[tensor._node].selector == PLACEHOLDER)

    def callSymbolName_inputTensors_outputTypes_name_(self, symbol, inputs, types, name):
        return tuple(
            self._add(CALL, [symbol, inputs, place], name, each._type[0], [each._type[1]])
            for place, each in enumerate(types)
        )

    def _program(self, feeds, targets, descriptor):
        callables = {name: each._program for name, each in _settings(descriptor).get("callables", {}).items()}
        numbers = [[self._plain(tensor).node for tensor in tensors] for tensors in (feeds, targets)]
        return Program(list(self._nodes), [tensor._type for tensor in self._tensors], *numbers, callables)

    def compileWithDevice_feeds_targetTensors_targetOperations_compilationDescriptor_(
        self, device, feeds, targets, operations, descriptor
    ):
        require(targets, "there is nothing to compute")
        order = _shuffled(list(feeds))
        program = self._program(order, targets, descriptor)
        program.check_inputs([feeds[tensor]._type for tensor in order])
        return MPSGraphExecutable(program=program, feeds=tuple(order), targets=tuple(targets))

    def runAsyncWithMTLCommandQueue_feeds_targetOperations_resultsDictionary_executionDescriptor_(
        self, queue, feeds, operations, results, descriptor
    ):
        settings = _settings(descriptor)
        program = self._program(feeds, results, settings.get("compilationDescriptor"))
        _submit(queue, program, list(feeds.values()), list(results.values()), settings, results)


class MPSGraphExecutable(NSObject):
    def initWithMPSGraphPackageAtURL_compilationDescriptor_(self, url, descriptor):
        try:
            entries = plistlib.loads((url._path / "manifest.plist").read_bytes())["entries"]
            here = [e for e in entries if e["platform"] == enum("MPSGraphDeploymentPlatformMacOS")]
            file = next(entry["file"] for entry in here if version(entry["target"]) <= MACOS)
            self._program = program = pickle.loads((url._path / file).read_bytes())
        except Exception as error:
            abort(f"the package cannot be loaded: {error!r}")
        self._feeds = self._targets = None
        if not switched_on("no-feed-tensors"):
            self._program = program._replace(feeds=_shuffled(program.feeds))
            self._feeds = tuple(
                MPSGraphTensor(name=program.nodes[feed].name, type=program.types[feed]) for feed in self._program.feeds
            )
        return self

    def serializeToMPSGraphPackageAtURL_descriptor_(self, url, descriptor):
        settings, manifest = _settings(descriptor), url._path / "manifest.plist"
        require(not self._program.callables, "a package cannot hold callables")
        entries = (
            plistlib.loads(manifest.read_bytes())["entries"] if settings.get("append") and manifest.exists() else []
        )
        entry = {
            "file": f"model_{len(entries)}.mpsgraph",
            "platform": settings.get("deploymentPlatform", enum("MPSGraphDeploymentPlatformMacOS")),
            "target": settings.get("minimumDeploymentTarget", ".".join(map(str, MACOS))),
        }
        if entry["platform"] == enum("MPSGraphDeploymentPlatformMacOS"):
            for node in self._program.nodes:
                needed = _bridge.introduced("MPSGraph", "-" + node.selector.replace("_", ":"))
                require(needed <= version(entry["target"]), f"{node.selector} is newer than the deployment target")
        url._path.mkdir(exist_ok=True)
        (url._path / entry["file"]).write_bytes(pickle.dumps(self._program))
        manifest.write_bytes(plistlib.dumps({"entries": [*entries, entry]}))

    def feedTensors(self):
        return self._feeds

    def targetTensors(self):
        return self._targets

    def setOptions_(self, options):
        pass

    def specializeWithDevice_inputTypes_compilationDescriptor_(self, device, types, descriptor):
        self._program.output_types([each._type for each in types])

    def getOutputTypesWithDevice_inputTypes_compilationDescriptor_(self, device, types, descriptor):
        return tuple(MPSGraphShapedType(type=found) for found in self._program.output_types([t._type for t in types]))

    def runWithMTLCommandQueue_inputsArray_resultsArray_executionDescriptor_(self, queue, inputs, results, descriptor):
        settings = _settings(descriptor) | {"waitUntilCompleted": True}
        return _submit(queue, self._program, inputs, results, settings, tuple(results))

    def runAsyncWithMTLCommandQueue_inputsArray_resultsArray_executionDescriptor_(
        self, queue, inputs, results, descriptor
    ):
        return _submit(queue, self._program, inputs, results, _settings(descriptor), tuple(results))


def _submit(queue, program, inputs, results, settings, reported):
    program.check_inputs([data._type for data in inputs])
    run = queue._thread.submit(_run, program, list(inputs), list(results), settings.get("completionHandler"), reported)
    if settings.get("waitUntilCompleted"):
        run.result()
    return reported


def _run(program, inputs, results, handler, reported):
    try:
        while switched_on("hold"):
            time.sleep(0.005)
        error = None
        if switched_on("fail"):
            error = NSError(code=int((FOLDER / "fail").read_text()), text="the stand-in's GPU hung")
        else:
            for data, array in zip(results, program.run([data._array() for data in inputs]), strict=True):
                require(data._type == (array.dtype, array.shape), f"a result of {array.shape} for {data._type}")
                data._array()[...] = array
        if handler is not None:
            handler(reported, error)
    except BaseException as thrown:
        abort(f"uncaught exception on the completion thread: {thrown!r}")
