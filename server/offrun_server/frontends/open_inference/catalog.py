"""Everything in the protocol but inference itself: health, metadata, configuration, statistics and the repository."""

from collections.abc import Iterable
from typing import Any

from offrun import Error, NotFound, Unsupported, __version__
from offrun._signature import Specs

from ...engine.roles import Role
from ...models import inference_pb2 as oip
from ...models.models import Models
from ...models.version import Version
from ..readiness import Readiness
from .calls import version_number
from .tensors import brief, datatype_of

NO_SHARED_MEMORY = (
    "the shared-memory extensions are not served, since a client could shrink such a region under the server; "
    "send the tensors in the request, or use offrun's SDK, which shares sealed memory by itself"
)

_EXTENSIONS = ("binary_tensor_data", "model_configuration", "model_repository", "statistics")
_STATES = {"ready": "READY", "loading": "LOADING"}


class Catalog:
    def __init__(self, models: Models, readiness: Readiness) -> None:
        self._models, self._readiness = models, readiness

    def server_ready(self) -> oip.ReadyResponse:
        return oip.ReadyResponse(ready=self._readiness.ready)

    def server_metadata(self) -> oip.ServerMetadataResponse:
        return oip.ServerMetadataResponse(name="offrun", version=__version__, extensions=_EXTENSIONS)

    def has(self, name: str, version: str) -> bool:
        return any(each.name == name and version in ("", str(each.version)) for each in self._models.describe_all())

    def model_ready(self, name: str, version: str) -> oip.ReadyResponse:
        try:
            ready = self._models.is_ready(name, version_number(name, version))
        except NotFound:
            ready = False
        return oip.ReadyResponse(ready=ready and not self._readiness.stopping)

    def count_refusal(self, name: str, version: str, error: Error) -> None:
        try:
            number = version_number(name, version)
        except NotFound:
            number = None
        self._models.count_refusal(name, number, error.reason)

    async def model_metadata(self, name: str, version: str) -> oip.ModelMetadataResponse:
        found = await self._version(name, version)
        others = [each.version for each in self._models.describe_all() if each.name == name and each.state == "ready"]
        return oip.ModelMetadataResponse(
            name=name,
            versions=map(str, sorted({found.number, *(() if version else others)})),
            platform=_platform(found),
            inputs=_tensors(found.inputs),
            outputs=_tensors(found.outputs),
        )

    async def model_config(self, name: str, version: str) -> oip.ModelConfigResponse:
        """What is in effect, over whatever else the model's own config.pbtxt says."""
        found = await self._version(name, version)
        config = oip.ModelConfig.FromString(found.config.triton.source if found.config.triton else b"")
        config.name, config.platform, config.backend = name, _platform(found), found.runtime
        config.max_batch_size = found.max_batch_size
        for specs, listed in ((found.inputs, config.input), (found.outputs, config.output)):
            declared = {each.name for each in listed}
            for each in _tensors(specs):
                if each.name not in declared:
                    dims = each.shape[1:] if found.max_batch_size else each.shape
                    listed.add(name=each.name, data_type=f"TYPE_{each.datatype}", dims=dims)
        if found.batching:
            config.dynamic_batching.SetInParent()
        else:
            config.ClearField("dynamic_batching")
        config.ClearField("response_cache")
        kind, _, index = found.device.partition(":")
        del config.instance_group[:]
        config.instance_group.add(
            name=name,
            count=found.config.options.instances,
            kind="KIND_CPU" if kind == "cpu" else "KIND_GPU",
            gpus=[] if kind == "cpu" else [int(index or 0)],
        )
        return oip.ModelConfigResponse(config=config)

    async def statistics(self, name: str, version: str) -> oip.ModelStatisticsResponse:
        """With no name, of every model, and with no version, of every one that is loaded."""
        wanted = [await self._version(name, version)] if name else []
        if not version:
            wanted += [each for each in self._models.loaded() if name in ("", each.name)]
        ordered = sorted(set(wanted), key=lambda each: (each.name, each.number))
        return oip.ModelStatisticsResponse(model_stats=map(_statistics, ordered))

    def index(self, only_ready: bool) -> oip.RepositoryIndexResponse:
        response = oip.RepositoryIndexResponse()
        for each in self._models.describe_all():
            if each.state == "ready" or not only_ready:
                state = _STATES.get(each.state, "UNAVAILABLE")
                reason = each.reason or ("not loaded" if each.state == "stored" else "")
                response.models.add(name=each.name, version=str(each.version or ""), state=state, reason=reason)
        return response

    async def load(self, role: Role, name: str, parameters: Iterable[str]) -> oip.RepositoryModelResponse:
        role.require(Role.PUBLISH, "loading a model")
        _refuse(parameters)
        await self._models.load(name)
        return oip.RepositoryModelResponse(model_name=name, done=True)

    def unload(self, role: Role, name: str, parameters: Iterable[str]) -> oip.RepositoryModelResponse:
        role.require(Role.PUBLISH, "unloading a model")
        _refuse(key for key in parameters if key != "unload_dependents")  # No model depends on another.
        self._models.unload(name)
        return oip.RepositoryModelResponse(model_name=name, done=True)

    async def _version(self, name: str, version: str) -> Version:
        return await self._models.version(name, version_number(name, version))


def _refuse(parameters: Iterable[str]) -> None:
    for key in parameters:
        raise Unsupported(
            f"the parameter {brief(key)} is not supported; a model and its settings come from the model directory"
        )


def _platform(version: Version) -> str:
    return "onnxruntime_onnx" if version.runtime == "onnxruntime" else version.runtime


def _tensors(specs: Specs) -> list[oip.ModelMetadataResponse.TensorMetadata]:
    tensors = []
    for spec in specs.required:
        what = f"{specs.role} {spec.name!r}"
        if spec.dtype is None:
            raise Unsupported(f"{what} has no declared type, so the model cannot be described, though it can be called")
        shape = [size if isinstance(size, int) else -1 for size in spec.shape]
        datatype = datatype_of(spec.dtype, what)
        tensors.append(oip.ModelMetadataResponse.TensorMetadata(name=spec.name, datatype=datatype, shape=shape))
    return tensors


def _statistics(version: Version) -> oip.ModelStatistics:
    """Copying in and out is part of a run here, and there is no response cache, but perf_analyzer needs the keys."""
    stats = version.stats

    def computing(count: int, nanoseconds: int) -> dict[str, Any]:
        copying = {"count": count}
        return {
            "compute_input": copying,
            "compute_infer": {"count": count, "ns": nanoseconds},
            "compute_output": copying,
        }

    return oip.ModelStatistics(
        name=version.name,
        version=str(version.number),
        last_inference=int(stats.last_call * 1000),
        inference_count=stats.rows,
        execution_count=stats.runs,
        inference_stats={
            "success": {"count": stats.calls, "ns": stats.queue.total_ns + stats.run.total_ns},
            "fail": {"count": stats.errors.total()},
            "queue": {"count": stats.calls, "ns": stats.queue.total_ns},
            **computing(stats.calls, stats.run.total_ns),
            "cache_hit": {},
            "cache_miss": {},
        },
        batch_stats=[
            {"batch_size": size, **computing(runs.count, runs.total_ns)}
            for size, runs in sorted(stats.by_batch_size.items())
        ],
    )
