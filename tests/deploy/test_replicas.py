import asyncio
import concurrent.futures
import contextlib
import itertools
import secrets
import threading
import time

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http

import offrun

from ..support.models import store, times
from ..support.servers import eventually, got
from .cluster import GRPC, HOSTS, REST
from .tools import SIGMOID, X, triton

both_clients = pytest.mark.parametrize("api", [offrun, offrun.aio], ids=["blocking", "async"])


class Load(contextlib.ExitStack):
    """Callers that each check every answer, until the block ends. It then raises what any of them did."""

    def __init__(self, cluster, with_triton):
        super().__init__()
        self._cluster, self._stop, self.answers = cluster, threading.Event(), itertools.count()
        client = self.enter_context(cluster.connect(timeout=60))
        model = client.model("sigmoid")
        callers = [(self._call, lambda x: model(x)[0])] * 3 + [(asyncio.run, self._tasks())]
        callers += [(self._large, client.model("double"))]
        if with_triton:
            callers += [(self._triton, tritonclient.grpc, GRPC), (self._triton, tritonclient.http, REST)]
        pool = self.enter_context(concurrent.futures.ThreadPoolExecutor(len(callers)))
        futures = [pool.submit(*caller) for caller in callers]
        self.callback(lambda: [future.result() for future in futures])
        self.callback(self._stop.set)

    def _questions(self):
        random = np.random.default_rng(threading.get_native_id())
        while not self._stop.is_set():
            yield random.normal(size=(2, 4)).astype(np.float32)
            next(self.answers)

    def _call(self, model):
        for x in self._questions():
            np.testing.assert_allclose(model(x), 1 / (1 + np.exp(-x)), rtol=1e-5)
            time.sleep(0.002)

    def _large(self, double):
        """These calls have lanes of their own."""
        for x in self._questions():
            large = np.tile(x, (140_000, 1))
            assert np.array_equal(double(large)[0], 2 * large)
            time.sleep(0.1)

    def _triton(self, module, address):
        with triton(module, address, self._cluster.token) as call:
            self._call(lambda x: call("sigmoid", x))

    async def _tasks(self):
        async def task():
            for x in self._questions():
                np.testing.assert_allclose((await model(x))[0], 1 / (1 + np.exp(-x)), rtol=1e-5)
                await asyncio.sleep(0.002)

        async with self._cluster.connect(api=offrun.aio, timeout=60) as client:
            model = await client.model("sigmoid")
            await asyncio.gather(task(), task(), task())


def wait_for_calls_on_both(cluster):
    before = {host: cluster.calls(host) for host in HOSTS}
    eventually(lambda: all(cluster.calls(host) > before[host] + 50 for host in HOSTS), 60)


async def spread(cluster, model):
    """Call until both servers are answering."""
    before, give_up = {host: cluster.calls(host, model.name) for host in HOSTS}, time.monotonic() + 30
    while not all(cluster.calls(host, model.name) > before[host] for host in HOSTS):
        assert time.monotonic() < give_up, "the calls never reached both servers"
        await got(model(X))


def home_of(cluster):
    """The one server that holds a large buffer."""
    (host,) = [host for host in HOSTS if cluster.info(host).memory_in_use >= 1 << 20]
    return host


@both_clients
async def test_one_client_spreads_its_calls_evenly(cluster, api):
    client = await got(cluster.connect(api=api))
    model = await got(client.model("sigmoid"))
    await spread(cluster, model)
    before = [cluster.calls(host) for host in HOSTS]
    for _ in range(200):
        np.testing.assert_allclose((await got(model(X)))[0], SIGMOID, rtol=1e-5)
    assert [cluster.calls(host) - count for host, count in zip(HOSTS, before, strict=True)] == [100, 100]
    await got(client.close())
    with pytest.raises(offrun.Unavailable, match="the client is closed"):
        await got(model(X))


@both_clients
async def test_closing_frees_the_lease_and_every_stream(cluster, api):
    before = [cluster.info(host).leases for host in HOSTS]
    for _ in range(3):  # A release that the proxy balanced would miss at least once.
        client = await got(cluster.connect(api=api))
        await spread(cluster, await got(client.model("sigmoid")))
        await got(client.close())
    for host, leases in zip(HOSTS, before, strict=True):
        await asyncio.to_thread(eventually, lambda: cluster.info(host).leases <= leases, 10)  # noqa: B023


def test_a_direct_client_opens_no_further_stream(cluster):
    with cluster.connect(HOSTS[0], same_host=False) as client:
        model, before = client.model("sigmoid"), client.info().leases
        for _ in range(50):
            model(X)
        assert client.info().leases <= before
        assert not client._replicas._replicas


@both_clients
async def test_a_lease_stays_with_its_server(cluster, api):
    client = await got(cluster.connect(api=api, wait=60))
    assert not (await got(client.info())).same_host
    large = np.arange(2 << 20, dtype=np.float32)
    small, kept = await got(client.put(X)), await got(client.put(large))
    model = await got(client.model("sigmoid"))
    await spread(cluster, model)
    for _ in range(3):
        await asyncio.to_thread(cluster.restart_proxy)
        np.testing.assert_array_equal(await got(kept.fetch()), large)
        for _ in range(4):
            np.testing.assert_allclose((await got(model(small)))[0], SIGMOID, rtol=1e-5)
    await got(client.close())


def test_a_lease_reaches_a_server_that_is_no_longer_ready(cluster):
    with cluster.connect() as client:
        kept = client.full(2 << 20, np.float32(7))
        host, log = home_of(cluster), cluster.folder / "haproxy.log"
        seen = len(log.read_text())
        cluster.servers[host].process.terminate()
        try:
            eventually(lambda: "grpc/server" in log.read_text()[seen:])
            assert (np.asarray(kept.fetch()) == 7).all()  # It is large, so it opens a connection.
        finally:
            assert cluster.servers[host].process.wait(40) == 0
            cluster.start(host)
            cluster.wait_until_balanced()
        with pytest.raises(offrun.NotFound, match="restarted"):
            kept.fetch()


@both_clients
async def test_a_client_sees_its_own_publish_on_every_call(cluster, api):
    name, client = secrets.token_hex(4), await got(cluster.connect(api=api))
    await got(client.publish(name, await got(client.compile(times(1)))))
    model = await got(client.model(name))
    await spread(cluster, model)

    async def check(factor):
        for _ in range(10):
            np.testing.assert_array_equal((await got(model(X)))[0], factor * X)

    for factor in (2, 3):
        await got(client.publish(name, await got(client.compile(times(factor)))))
        await check(factor)
    with cluster.connect(HOSTS[0]) as first, cluster.connect(HOSTS[1]) as second:
        await asyncio.to_thread(eventually, lambda: first.model(name).version == second.model(name).version == 3)
    await got(client.unpublish(name, 3))
    await check(2)
    await got(client.close())


def test_two_publishing_at_once_lose_nothing_and_both_serve_all(cluster):
    together = threading.Barrier(2)

    def publish(client, factors):
        numbers = {}
        for factor in factors:
            executable = client.compile(times(factor))
            together.wait(60)
            numbers[client.publish("contested", executable)] = factor
        return numbers

    with cluster.connect(HOSTS[0]) as first, cluster.connect(HOSTS[1]) as second:
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            ours, theirs = pool.map(publish, (first, second), (range(10, 15), range(20, 25)))
        assert sorted([*ours, *theirs]) == list(range(1, 11))
        for client in (first, second):
            eventually(lambda: client.model("contested").version == 10)  # noqa: B023
            for number, factor in (ours | theirs).items():
                np.testing.assert_array_equal(client.model("contested", number)(X)[0], factor * X)


def test_a_model_that_is_unavailable_says_so_and_costs_no_stream(cluster):
    store(cluster.folder / "models/broken/1", model_onnx=b"not a model")
    with cluster.connect(wait=600) as client:
        client.model("sigmoid")
        streams = client._replicas._replicas
        with pytest.raises(offrun.Unavailable, match=r"^model 'broken' version 1 failed to load"):
            client.model("broken")
        assert streams[0] in client._replicas._replicas


def test_a_rolling_restart_fails_no_call(cluster):
    with Load(cluster, with_triton=True) as load:
        for host in HOSTS:
            wait_for_calls_on_both(cluster)
            assert cluster.servers[host].stop() == 0
            assert "Traceback" not in cluster.servers[host].log
            cluster.start(host)
            cluster.wait_until_balanced()
        wait_for_calls_on_both(cluster)
    print(f"{next(load.answers)} calls")


def test_a_kill_fails_no_call_of_the_sdk_and_the_calls_spread_again(cluster):
    with Load(cluster, with_triton=False) as load:
        for host in HOSTS:
            wait_for_calls_on_both(cluster)
            cluster.kill(host)
            cluster.start(host)
        wait_for_calls_on_both(cluster)
    print(f"{next(load.answers)} calls")


@both_clients
async def test_with_no_replica_left_a_call_fails_in_time_and_later_works(cluster, api):
    client = await got(cluster.connect(api=api, wait=0.5))
    patient = await got(cluster.connect(api=api, wait=600))
    model, hurried = await got(client.model("sigmoid")), (await got(patient.model("sigmoid"))).with_options(timeout=0.5)
    for host in HOSTS:
        cluster.kill(host)
    try:
        with pytest.raises(offrun.Unavailable, match=r"no replica took the call within 0\.5 s"):
            await got(model(X))
        with pytest.raises(offrun.DeadlineExceeded):
            await got(hurried(X))
    finally:
        for host in HOSTS:
            cluster.start(host)
        cluster.wait_until_balanced()
    await spread(cluster, model)
    await got(client.close())
    await got(patient.close())
