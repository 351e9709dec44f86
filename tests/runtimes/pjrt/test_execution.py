"""`Execution`: donation, options, replicas and events, on both drivers."""

import asyncio

import numpy as np
import pytest

import offrun
from tests.support import programs
from tests.support.devices import cpu_only, spin_steps
from tests.support.servers import eventually, load

X = np.array([1, 2, 3, 4], np.float32)

ALL_REDUCE = """
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<ui32>) {
  %sum = "stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
  }) {replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>} : (tensor<4xf32>) -> tensor<4xf32>
  %own = stablehlo.add %sum, %x : tensor<4xf32>
  %replica = stablehlo.replica_id : tensor<ui32>
  return %own, %replica : tensor<4xf32>, tensor<ui32>
}
"""


@pytest.fixture
def accumulate(blocking, runtime):
    return blocking.compile(programs.accumulate(), runtime).load()


def test_a_donated_buffer_is_consumed(blocking, accumulate):
    assert [spec.donated for spec in accumulate.inputs] == [True, False]
    state, step = blocking.put([X, X])
    for start in (lambda run: run.run_sync(), lambda run: run.submit()):
        [[following]] = start(accumulate.execution([state, step]).launch_id(7))
        for use in (state.fetch, state.copy, accumulate.execution([state, step]).submit):
            with pytest.raises(offrun.InvalidArgument, match="donated"):
                use()
        state = following
    assert state.fetch().tolist() == (X * 3).tolist()
    assert step.fetch().tolist() == X.tolist()


def test_only_an_execution_donates(blocking, accumulate):
    state = blocking.put(X)
    [[state]] = accumulate.execution([state, X]).run_sync()  # Now it is in the program's own worker.
    accumulate.set_input("state", state)
    accumulate.set_input("step", X)
    for _ in range(2):
        assert accumulate(state, X)[0].tolist() == (X * 3).tolist()
        accumulate.execute()
        assert accumulate.fetch_output(0).tolist() == (X * 3).tolist()
        [[result]] = accumulate.execution([state, X]).non_donatable_input_indices([0]).run_sync()
        assert result.fetch().tolist() == (X * 3).tolist()
    assert state.fetch().tolist() == (X * 2).tolist()


def test_a_refused_run_consumes_nothing(blocking, accumulate):
    state, wrong = blocking.put([X, X.astype(np.int32)])
    with pytest.raises(offrun.InvalidArgument, match=r"'step' is int32\[4\], but the program takes float32\[4\]"):
        accumulate.execution([state, wrong]).run_sync()
    with pytest.raises(offrun.InvalidArgument, match="both donated and given for another"):
        accumulate.execution([state, state]).run_sync()
    with pytest.raises(offrun.InvalidArgument, match="both donated and given for another"):
        accumulate.execution([state, state]).submit()
    with pytest.raises(offrun.InvalidArgument, match="no input 5"):
        accumulate.execution([state, X]).non_donatable_input_indices([5])
    assert state.fetch().tolist() == X.tolist()


def test_a_donation_waits_for_earlier_runs_that_read_the_buffer(blocking, accumulate, runtime):
    spin = blocking.compile(programs.SPIN, runtime).load()
    delay = """func.func @main(%late: tensor<f32>, %x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }"""
    state = blocking.put(X)
    [[_, late]] = spin.execution([spin_steps(5_000_000)]).submit()
    [[read]] = blocking.compile(delay, runtime).load().execution([late, state]).submit()
    [[written]] = accumulate.execution([state, X]).submit()
    assert [written.fetch().tolist(), read.fetch().tolist()] == [(X * 2).tolist(), X.tolist()]


def test_a_long_chain_of_submits_gives_the_right_state(blocking, accumulate):
    state = blocking.full(4, 0, np.float32)
    for step in range(1000):
        [[state]] = accumulate.execution([state, np.full(4, step, np.float32)]).submit()
    assert state.fetch().tolist() == [sum(range(1000))] * 4


def test_inputs_may_be_nothing_one_buffer_a_list_or_a_list_for_each_device(blocking, runtime):
    constant = blocking.compile(programs.negate([4]), runtime, params={0: X}).load()
    negate, x = blocking.compile(programs.negate([4]), runtime).load(), blocking.put(X)
    for execution in (constant.execution(), constant.execution([]), *map(negate.execution, (x, [x], [[x]]))):
        [[result]] = execution.run_sync()
        assert result.fetch().tolist() == (-X).tolist()
    with pytest.raises(offrun.InvalidArgument, match="for 2 devices, but the program runs on 1"):
        negate.execution([[x], [x]])


@cpu_only
def test_a_replicated_all_reduce_gives_each_device_its_own_values(blocking, runtime):
    loaded = blocking.compile(ALL_REDUCE, runtime, options=offrun.CompileOptions(replicas=4)).load()
    assert loaded.devices == ("cpu", "cpu:1", "cpu:2", "cpu:3")
    inputs = [[blocking.put(X * 10**n, device)] for n, device in enumerate(["cpu", "cpu:1", "cpu", "cpu:2"])]
    for outputs in [loaded.execution(inputs).launch_id(n).submit() for n in range(8)]:
        for n, (total, replica) in enumerate(outputs):
            assert total.device == loaded.devices[n]
            assert (total.fetch().tolist(), int(replica.fetch())) == ((X * (1111 + 10**n)).tolist(), n)
    with pytest.raises(offrun.InvalidArgument, match=r"they have \[1, 1, 1, 0\]"):
        loaded.execution([*inputs[:3], []])
    with pytest.raises(offrun.InvalidArgument, match="runs on 4 devices"):
        loaded(X)
    with pytest.raises(offrun.Unsupported, match="--cpu-devices 5"):
        blocking.compile(programs.negate([4]), runtime, options=offrun.CompileOptions(replicas=5))


@cpu_only
def test_a_program_runs_on_the_device_that_was_asked_for_or_not_at_all(blocking, runtime):
    executable = blocking.compile(programs.accumulate(), runtime)
    state = blocking.put(X, "cpu:1")
    [[result]] = executable.load("cpu:3").execution([state, X]).run_sync()
    assert (result.device, result.fetch().tolist()) == ("cpu:3", (X * 2).tolist())
    with pytest.raises(offrun.InvalidArgument, match="donated"):
        state.fetch()
    for missing in ("cuda:7", "cpu:4", "gpu"):
        with pytest.raises(offrun.Unsupported, match=f"no device '{missing}'.*cpu:3"):
            executable.load(missing)


def test_a_context_is_created_used_and_freed_where_the_driver_has_them(blocking, accumulate, runtime):
    if runtime == "pjrt":
        with pytest.raises(offrun.Unsupported, match="no execute contexts"):
            blocking.create_context(runtime)
        return
    context = blocking.create_context(runtime)
    execution = accumulate.execution([X, X]).context(context)
    assert execution.run_sync()[0][0].fetch().tolist() == (X * 2).tolist()
    with pytest.raises(offrun.InvalidArgument, match="context does not belong"):
        blocking.compile(programs.accumulate(), "pjrt").load().execution([X, X]).context(context).run_sync()
    context.delete()
    with pytest.raises(offrun.NotFound, match="context was deleted"):
        execution.run_sync()


def test_a_failed_run_passes_its_error_to_whatever_depends_on_it(blocking, accumulate, runtime):
    failing = blocking.compile(programs.OUT_OF_MEMORY, runtime).load()
    with pytest.raises(offrun.ResourceExhausted, match="memory"):
        failing.execution([X]).run_sync()
    state = blocking.put(X)
    [[spoiled, _]] = failing.execution([X]).submit()
    [[dependent]] = accumulate.execution([state, spoiled]).submit()
    for use in (dependent.fetch, dependent.wait, spoiled.copy, lambda: accumulate(X, dependent)):
        with pytest.raises(offrun.ResourceExhausted, match="memory"):
            use()
    assert accumulate(X, X)[0].tolist() == (X * 2).tolist()


async def test_short_calls_are_answered_during_a_long_run_and_cancelling_it_leaks_nothing(server, blocking, runtime):
    async with offrun.aio.connect(server.address) as client:
        spin, negate = [await load(client, each, runtime=runtime) for each in (programs.SPIN, programs.negate([4]))]
        before = (await client.info()).memory_in_use
        counts = spin_steps(20_000_000), spin_steps(40_000_000)
        cancelled, awaited = (asyncio.create_task(spin.execution([count]).run()) for count in counts)
        await asyncio.sleep(0.02)
        for _ in range(5):
            assert (await negate(X))[0].tolist() == (-X).tolist()
        assert not cancelled.done()
        cancelled.cancel()
        [[steps, _]] = await awaited
        assert int(await steps.fetch()) == counts[1]
        del steps, _, awaited, cancelled
        await asyncio.to_thread(eventually, lambda: blocking.info().memory_in_use <= before)


@cpu_only
async def test_a_run_that_the_runtime_does_in_the_background_is_awaited_and_holds_up_nothing(server, runtime):
    async with offrun.aio.connect(server.address) as client:
        power, negate = [
            await load(client, each, runtime=runtime) for each in (programs.MATRIX_POWER, programs.negate([4]))
        ]
        accumulate, (state, step) = await load(client, programs.accumulate(), runtime=runtime), await client.put([X, X])
        running = asyncio.create_task(power.execution([1.0]).run())
        await asyncio.sleep(0.05)
        assert (await negate(X))[0].tolist() == (-X).tolist()
        [[state]] = await accumulate.execution([state, step]).run()
        assert not running.done()
        [[result]] = await running
        assert float(await result.fetch()) == 1
        [[state]] = await accumulate.execution([state, step]).run()
        assert (await state.fetch()).tolist() == (X * 3).tolist()


@pytest.mark.stress
def test_many_runs_leave_the_workers_memory_flat(server, blocking, accumulate, runtime):
    async def calls(count):
        async with offrun.aio.connect(server.address) as client:
            loaded = await load(client, programs.accumulate(), runtime=runtime)

            async def caller():
                state = await client.put(X)
                for step in range(count // 16):
                    if step % 10:
                        await loaded(X, X)
                    else:
                        [[state]] = await loaded.execution([state, X]).run()

            await asyncio.gather(*(caller() for _ in range(16)))

    asyncio.run(calls(10_000))
    [worker] = server.children("worker", runtime)
    before = worker.memory_info().rss
    asyncio.run(calls(100_000))
    assert worker.memory_info().rss - before < 1_500_000  # A leak of 16 bytes a run would be more.
