"""offrun's compile and save options, checked and put in MPSGraph's terms. An enum's value is given by its name."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from offrun import InvalidArgument, Unsupported
from offrun.v1 import execution_pb2 as pb

Version = tuple[int, ...]

OLDEST_MACOS = 15
_FAST_MATH_MACOS = 26

_FLAG = {"true": True, "false": False}
_GRAPH_OPTIONS = {
    "none": "MPSGraphOptionsNone",
    "synchronize_results": "MPSGraphOptionsSynchronizeResults",
    "verbose": "MPSGraphOptionsVerbose",
}
_CHOICES: dict[str, Mapping[str, Any]] = {
    "graph_options": _GRAPH_OPTIONS,
    "executable_options": _GRAPH_OPTIONS,
    "type_inference": _FLAG,
    "optimization_profile": {
        "performance": "MPSGraphOptimizationProfilePerformance",
        "power_efficiency": "MPSGraphOptimizationProfilePowerEfficiency",
    },
    "wait_for_compilation": _FLAG,
    "synchronous": _FLAG,
    "run_through": {"executable": "executable", "graph": "graph"},
}
# Each with its first release that reads packages.
_PLATFORMS = {
    "macos": ("MPSGraphDeploymentPlatformMacOS", (14, 0)),
    "ios": ("MPSGraphDeploymentPlatformIOS", (17, 0)),
    "tvos": ("MPSGraphDeploymentPlatformTvOS", (17, 0)),
    "visionos": ("MPSGraphDeploymentPlatformVisionOS", (1, 1)),
}


class Options(NamedTuple):
    optimization_level: str
    fast_math: bool
    graph_options: str = "MPSGraphOptionsDefault"
    executable_options: str = "MPSGraphOptionsDefault"
    type_inference: bool = True
    optimization_profile: str | None = None
    wait_for_compilation: bool = False
    synchronous: bool = False
    run_through: str = "executable"


class SaveOptions(NamedTuple):
    append: bool
    platform: str
    minimum_target: str | None


def read_options(options: pb.CompileOptions, macos: Version) -> Options:
    if options.optimization_level > 3:
        raise InvalidArgument(f"the option optimization_level is {options.optimization_level}, but must be 0 to 3")
    if options.fast_math:
        require_macos("the option fast_math", (_FAST_MATH_MACOS,), macos)
    _refuse_unknown(options.runtime_options, list(_CHOICES))
    chosen = {name: _choose(name, value, _CHOICES[name]) for name, value in options.runtime_options.items()}
    # Apple's default is level 1, which may move work from the GPU to the Neural Engine or the CPU.
    level = "MPSGraphOptimizationLevel1" if options.optimization_level else "MPSGraphOptimizationLevel0"
    return Options(level, options.fast_math, **chosen)


def read_save_options(options: Mapping[str, str], macos: Version) -> SaveOptions:
    _refuse_unknown(options, ["append", "deployment_platform", "minimum_deployment_target"])
    name = options.get("deployment_platform", "macos")
    platform, oldest = _choose("deployment_platform", name, _PLATFORMS)
    target = options.get("minimum_deployment_target")
    if target is not None:
        valid = re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3}){0,2}", target)
        version = (*map(int, target.split(".")), 0, 0)[:3] if valid else ()
        if version < oldest:
            raise InvalidArgument(
                f"minimum_deployment_target is {target!r}, but must be a version of {name} from {dotted(oldest)} on"
            )
        if name.lower() == "macos":
            require_macos(f"the minimum_deployment_target {target}", version, macos)
        target = dotted(version)
    return SaveOptions(_choose("append", options.get("append", "false"), _FLAG), platform, target)


def require_macos(what: str, needed: Version, macos: Version) -> None:
    if macos < needed:
        raise Unsupported(f"{what} needs macOS {dotted(needed)} or later, but this server has {dotted(macos)}")


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def _refuse_unknown(given: Mapping[str, str], known: list[str]) -> None:
    if unknown := sorted(set(given).difference(known)):
        raise InvalidArgument(f"the options {unknown} are unknown; runtime 'mpsgraph' has {known}")


def _choose(name: str, value: str, choices: Mapping[str, Any]) -> Any:
    if value.lower() not in choices:
        raise InvalidArgument(f"the option {name} is {value!r}, but must be one of {list(choices)}")
    return choices[value.lower()]
