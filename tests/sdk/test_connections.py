"""What a client does when its connection, or its server, goes away."""

import asyncio
import random
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import offrun
from offrun._links import dialer
from tests.support import programs
from tests.support.proxy import Proxy
from tests.support.servers import Server, eventually, got, load, run

X = np.array([1, 2, 3, 4], np.float32)
both_clients = pytest.mark.parametrize("api", [offrun, offrun.aio])


@both_clients
@pytest.mark.parametrize("same_host", [True, False])
async def test_a_donating_loop_ends_right_however_often_the_connection_is_cut(server, api, same_host):
    def cut_at_random():
        rng = random.Random(0)
        while not done.wait(rng.uniform(0.001, 0.03)):
            if not same_host:
                proxy.cut()
            elif (link := client._session.driver.lane.link) is not None:
                link.close()
            cuts.append(1)

    done, cuts, size = threading.Event(), [], 20_000
    with Proxy(server.port) as proxy:
        client = await got(api.connect(proxy.address, same_host=same_host, wait=30))
        loaded = await load(client, programs.accumulate(size))
        state, total = await got(client.full(size, 0, np.float32)), 0
        threading.Thread(target=cut_at_random, daemon=True).start()
        try:
            while len(cuts) < 40:
                for step in range(1, 8):
                    execution = loaded.execution([state, np.full(size, step, np.float32)])
                    [[state]] = await (got(execution.submit()) if step % 4 else run(execution))
                    total += step
                assert set(np.unique(await got(state.fetch()))) == {total}
        finally:
            done.set()
            await got(client.close())


@both_clients
async def test_after_wait_it_is_unavailable_and_later_it_works_again(server, api):
    with Proxy(server.port) as proxy:
        client = await got(api.connect(proxy.address, same_host=False, wait=0.2))
        buffer = await got(client.put(X))
        proxy.refusing = True
        proxy.cut()
        with pytest.raises(offrun.Unavailable, match="cannot reach"):
            await got(buffer.fetch())
        proxy.refusing = False
        assert (await got(buffer.fetch())).tolist() == X.tolist()
        await got(client.close())


@both_clients
async def test_a_deadline_holds_when_the_network_goes_silent(server, api):
    with Proxy(server.port) as proxy:
        client = await got(api.connect(proxy.address, same_host=False))
        loaded = await load(client, programs.negate([4]))
        proxy.frozen = True
        with pytest.raises(offrun.DeadlineExceeded):
            await got(loaded.with_options(timeout=0.1)(X))
        proxy.frozen = False
        proxy.cut()
        assert (await got(loaded(X)))[0].tolist() == (-X).tolist()
        await got(client.close())


@both_clients
async def test_an_idle_client_keeps_its_lease_and_an_absent_one_is_told_why_not(server, api):
    with Proxy(server.port) as proxy:
        client = await got(api.connect(proxy.address, same_host=False, keep_for=1.2, wait=0))
        buffer = await got(client.put(X))
        proxy.cut()
        await asyncio.sleep(2)
        assert (await got(buffer.fetch())).tolist() == X.tolist()
        proxy.refusing = True
        proxy.cut()
        await asyncio.sleep(2)
        proxy.refusing = False
        with pytest.raises(offrun.NotFound, match="gone, because the lease ended"):
            await got(buffer.fetch())
        assert (await got((await got(client.put(X))).fetch())).tolist() == X.tolist()
        await got(client.close())


@both_clients
async def test_a_call_that_joins_an_attempt_to_reconnect_gets_its_own_wait(server, api):
    with Proxy(server.port) as proxy:
        client = await got(api.connect(proxy.address, same_host=False, wait=1.5))
        start = client.info if api is offrun.aio else lambda: asyncio.to_thread(client.info)
        proxy.refusing = True
        proxy.cut()
        first = asyncio.ensure_future(start())
        await asyncio.sleep(1.2)
        second = asyncio.ensure_future(start())
        with pytest.raises(offrun.Unavailable):
            await first
        proxy.refusing = False
        assert (await second).version == offrun.__version__
        await got(client.close())


def test_after_a_restart_the_client_reconnects_and_old_handles_say_why_they_are_gone(tmp_path):
    with Server(tmp_path) as first:
        client = offrun.connect(first.address)
        buffer = client.put(X)
    with Server(tmp_path, port=first.port), client:
        with pytest.raises(offrun.NotFound, match="the server has restarted"):
            buffer.fetch()
        assert client.put(X).fetch().tolist() == X.tolist()
        assert client.info().same_host


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_half_open_connection_is_noticed_at_both_ends_and_an_idle_one_is_left_alone(tmp_path):
    async def connect_and_put():
        client = await offrun.aio.connect(server.address, same_host=False, keep_for=1)
        return client, await client.put(X)

    with Server(tmp_path) as server, Proxy(server.port) as mended, Proxy(server.port) as lost:
        idle = [offrun.connect(server.address, same_host=near, keep_for=1) for near in (True, False)]
        kept = [client.put(X) for client in idle]
        between_cells = asyncio.new_event_loop()  # It does not run, so this client sends no heartbeat.
        notebook, in_notebook = between_cells.run_until_complete(connect_and_put())
        patient = offrun.connect(mended.address, same_host=False)
        waited_for = patient.put(X)
        vanished = offrun.connect(lost.address, same_host=False, keep_for=1, wait=0)
        abandoned = vanished.full(10_000_000, 0, np.uint8)
        assert idle[0].info().memory_in_use > 10_000_000

        lost.refusing = True
        lost.go_silent()
        mended.go_silent()
        assert waited_for.fetch().tolist() == X.tolist()
        eventually(lambda: time.sleep(1) or idle[0].info().memory_in_use < 10_000_000, 150)
        with pytest.raises(offrun.Unavailable):
            abandoned.fetch()
        time.sleep(15)
        assert [buffer.fetch().tolist() for buffer in kept] == [X.tolist()] * 2
        assert between_cells.run_until_complete(in_notebook.fetch()).tolist() == X.tolist()
        between_cells.run_until_complete(notebook.close())
        between_cells.close()
        for client in (*idle, patient, vanished):
            client.close()


def test_a_killed_clients_memory_is_freed_when_its_lease_ends(server, blocking):
    size = 50_000_000
    blocking.info()  # The first starts every runtime, which takes longer than the lease will last.
    script = f"""
import os, offrun
buffer = offrun.connect({server.address!r}, keep_for=1).full({size}, 0, "uint8")
os.kill(os.getpid(), 9)"""
    subprocess.run([sys.executable, "-c", script], check=False)
    held = blocking.info().memory_in_use
    assert held >= size
    eventually(lambda: blocking.info().memory_in_use <= held - size)


def test_an_idle_client_frees_a_dropped_handle(server, blocking):
    with offrun.connect(server.address) as idle:
        buffer = idle.full(10_000_000, 0, np.uint8)
        held = blocking.info().memory_in_use
        del buffer
        eventually(lambda: blocking.info().memory_in_use <= held - 10_000_000, 5)


@pytest.mark.parametrize("flaw", ["address", "proof"])
def test_a_socket_that_is_missing_or_is_another_servers_leaves_the_client_on_grpc(server, monkeypatch, flaw):
    open_socket = dialer.Dialer._open_socket

    def with_flawed_offer(self, offer, *arguments):
        setattr(offer, flaw, getattr(offer, flaw)[:-1])
        return open_socket(self, offer, *arguments)

    monkeypatch.setattr(dialer.Dialer, "_open_socket", with_flawed_offer)
    with offrun.connect(server.address) as client:
        assert client.put(X).fetch().tolist() == X.tolist()
        assert not client.info().same_host


@both_clients
async def test_submitted_steps_do_not_wait_for_the_network_until_too_many_are_in_flight(server, api):
    with Proxy(server.port) as proxy:
        client = await got(api.connect(proxy.address, same_host=False, timeout=2))
        loaded, state = await load(client, programs.accumulate()), await got(client.put(X))
        proxy.frozen, steps = True, 0
        with pytest.raises(offrun.DeadlineExceeded, match="earlier submitted runs"):
            for _ in range(1000):
                [[state]] = await got(loaded.execution([state, X]).submit())
                steps += 1
        assert steps == 256
        proxy.frozen = False
        proxy.cut()
        assert (await got(state.fetch())).tolist() == (X * 257).tolist()
        await got(client.close())
