"""What a client keeps, sends and loses while its server is out of reach, and after."""

import asyncio
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import offrun
from offrun._links.socket_link import SocketLink
from offrun._wire.messages import encode
from offrun.v1 import execution_pb2 as pb
from tests.support import programs
from tests.support.proxy import Proxy
from tests.support.servers import eventually, got, load

X = np.array([1, 2, 3, 4], np.float32)
both_clients = pytest.mark.parametrize("api", [offrun, offrun.aio])


@both_clients
async def test_an_idle_client_neither_grows_nor_spins_while_its_server_is_away(server, api, monkeypatch):
    with Proxy(server.port) as proxy:
        client = await got(api.connect(proxy.address, same_host=False, wait=0))
        session, buffer = client._session, await got(client.put(X))
        attempts, dial = [], session.dialer.open
        monkeypatch.setattr(session.dialer, "open", lambda *given: attempts.append(1) or dial(*given))
        proxy.refusing = True
        proxy.cut()
        del buffer
        async with asyncio.timeout(10):  # It goes on trying, well before its next heartbeat.
            while len(attempts) < 3:
                await asyncio.sleep(0.01)
        assert len(session._last_news.notes.dropped) + len(session._shared.dropped) == 1
        await got(client.close())


@both_clients
async def test_calls_that_fail_while_the_server_is_away_leave_nothing_behind(server, api):
    with Proxy(server.port) as proxy:
        client = await got(api.connect(proxy.address, same_host=False, wait=0))
        loaded, arguments = await load(client, programs.negate([4])), []
        proxy.refusing = True
        proxy.cut()
        for _ in range(20):
            x = X.copy()
            arguments.append(weakref.ref(x))
            with pytest.raises(offrun.Unavailable):
                await got(loaded(x))
        gc.collect()
        assert not any(argument() is not None for argument in arguments[:-2])
        assert len(client._session._shared.settled) < 10
        await got(client.close())


@both_clients
async def test_submits_that_wait_for_room_through_an_outage_raise_and_lose_no_step(server, api):
    def submit(state):
        execution = loaded.execution([state, X])
        return execution.submit() if api is offrun.aio else asyncio.to_thread(execution.submit)

    with Proxy(server.port) as proxy:
        client = await got(api.connect(proxy.address, same_host=False, wait=0.2))
        loaded, state = await load(client, programs.accumulate()), await got(client.put(X))
        proxy.refusing = True
        proxy.cut()
        for _ in range(256):
            [[state]] = await got(loaded.execution([state, X]).submit())
        # The client is already trying to reconnect for another caller.
        other = asyncio.ensure_future(client.info() if api is offrun.aio else asyncio.to_thread(client.info))
        await asyncio.sleep(0.05)
        with pytest.raises(offrun.Unavailable, match="cannot reach"):
            await submit(state)
        with pytest.raises(offrun.Unavailable):
            await other
        proxy.refusing = False
        assert (await got(state.fetch())).tolist() == (X * 257).tolist()
        await got(client.close())


@both_clients
@pytest.mark.parametrize("then_large", [True, False])
async def test_a_large_call_that_timed_out_cannot_land_after_a_later_one(server, api, then_large, monkeypatch):
    def hold_back(link, messages):
        """As a slow network does: it has taken the whole request, and closing comes too late to stop that."""
        monkeypatch.undo()
        held.append((link, list(messages), link.close))
        link.close = lambda: None

    held, large = [], 1 << 20
    client = await got(api.connect(server.address))
    client._session._sweeper.stop()  # So that only the later call can tell the server.
    loaded = await load(client, programs.negate(["?"]))
    await got(loaded.set_input(0, np.zeros(large, np.float32)))
    send = SocketLink.send
    main = client._session.driver.lane.link
    monkeypatch.setattr(SocketLink, "send", lambda link, sent: (send if link is main else hold_back)(link, sent))
    with pytest.raises(offrun.DeadlineExceeded):
        await got(loaded.with_options(timeout=0.1).set_input(0, np.ones(large, np.float32)))
    await got(loaded.set_input(0, np.full(large if then_large else 4, 2, np.float32)))
    [(link, messages, close)] = held
    link.send(messages)
    link.send(encode([(1 << 50, pb.Request(release={}).SerializeToString(), b"")]))
    while not link.receive(None):
        pass
    close()
    await got(loaded.execute())
    assert np.asarray(await got(loaded.fetch_output(0)))[0] == -2
    await got(client.close())


def test_closing_ends_a_call_that_is_reconnecting_to_a_silent_server(server):
    with Proxy(server.port) as proxy, ThreadPoolExecutor() as pool:
        client = offrun.connect(proxy.address, same_host=False, wait=15, keep_for=0)
        proxy.frozen = True
        proxy.cut()
        call = pool.submit(client.models)
        eventually(lambda: proxy._sockets)
        proxy.refusing = True  # Or the goodbye would wait for its answer.
        client.close()
        assert "closed" in str(call.exception(8))
