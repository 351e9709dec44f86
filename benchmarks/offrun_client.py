"""Times one load with each of offrun's clients. Usage: LOAD SECONDS ADDRESS PROGRAM. Prints JSON."""

import asyncio
import json
import sys
from pathlib import Path

import numpy as np

import offrun

from .loads import IN_FLIGHT, LOADS, Load, Sample, time_async, time_blocking, time_threads


def blocking(load: Load, seconds: float, address: str, program: Path) -> Sample:
    with offrun.connect(address, same_host=load.same_host) as client:
        assert client.info().same_host == load.same_host
        loaded = client.compile(program).load()
        timer = time_threads if load.concurrent else time_blocking
        return timer(lambda x: np.asarray(loaded(x)[0]), load.input(), seconds)


async def asynchronous(load: Load, seconds: float, address: str, program: Path) -> Sample:
    async with offrun.aio.connect(address, same_host=load.same_host) as client:
        loaded = await (await client.compile(program)).load()

        async def call(x: np.ndarray) -> np.ndarray:
            return np.asarray((await loaded(x))[0])

        return await time_async(call, load.input(), seconds, IN_FLIGHT if load.concurrent else 1)


if __name__ == "__main__":
    arguments = LOADS[sys.argv[1]], float(sys.argv[2]), sys.argv[3], Path(sys.argv[4])
    print(json.dumps({"blocking": blocking(*arguments), "async": asyncio.run(asynchronous(*arguments))}))
