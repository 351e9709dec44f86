"""One address that leads to several servers, with nothing that keeps a client to one of them."""

import asyncio
import itertools

import numpy as np
import pytest

import offrun
from tests.support import programs
from tests.support.proxy import Proxy
from tests.support.servers import Server, got, load

LARGE = np.arange(1 << 20, dtype=np.float32)
ON_GRPC = {"same_host": False, "keep_for": 0}  # So that no lease stays behind on the shared server.
both_clients = pytest.mark.parametrize("api", [offrun, offrun.aio])


class RoundRobin(Proxy):
    def __init__(self, *ports):
        self._ports = itertools.cycle(ports)
        super().__init__(None)

    _target = property(lambda self: next(self._ports), lambda self, _: None)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("other")) as started:
        yield started


async def test_an_async_client_connects_though_each_connection_reaches_another_server(server, other):
    with RoundRobin(other.port, server.port) as proxy:
        async with asyncio.timeout(10), offrun.aio.connect(proxy.address, **ON_GRPC) as client:
            assert (await (await client.put(1.5)).fetch()).item() == 1.5


@both_clients
async def test_large_calls_stay_with_the_lease_when_the_first_address_comes_back(server, other, api):
    with Proxy(other.port) as first:
        first.refusing = True
        client = await got(api.connect(f"ipv4:{first.address},{server.address}", **ON_GRPC))
        loaded = await load(client, programs.negate(LARGE.shape))
        first.refusing = False
        for _ in range(2):
            np.testing.assert_array_equal((await got(loaded(await got(client.put(LARGE)))))[0], -LARGE)
        await got(client.close())


def test_large_calls_follow_the_lease_to_another_server(server, other):
    with Proxy(other.port) as first, offrun.connect(f"ipv4:{first.address},{server.address}", **ON_GRPC) as client:
        first.refusing = True
        first.cut()
        client.models()  # Now the lease is at the second address.
        client.put(LARGE)
        first.refusing = False
        lane = client._session.driver.lane
        lane.drop(lane.link)
        client.models()  # And now at the first, while the lane for large calls is still open to the second.
        np.testing.assert_array_equal(client.put(LARGE).copy().fetch(), LARGE)
