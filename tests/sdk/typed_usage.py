"""Not run: mypy checks that each client's methods have the types that a caller sees."""

from typing import assert_type

import offrun
from offrun.aio import Async


def blocking() -> None:
    with offrun.connect("127.0.0.1:8001") as client:
        loaded = client.compile("").load()
        assert_type(loaded, offrun.LoadedExecutable)
        assert_type(loaded(1)["y"], offrun.Tensor)
        assert_type(loaded.execution().launch_id(1).run_sync()[0][0].fetch(), offrun.Tensor)


async def asynchronous() -> None:
    async with offrun.aio.local() as client:
        loaded = await (await client.compile("")).load()
        assert_type(loaded, offrun.LoadedExecutable[Async])
        assert_type(await loaded(1), offrun.Outputs)
        assert_type(await (await loaded.execution().run())[0][0].copy(), offrun.Buffer[Async])
