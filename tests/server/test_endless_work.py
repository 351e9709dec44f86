"""Runs and compiles that never end."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import offrun
from tests.server.hard_programs import slow_to_compile
from tests.support import programs
from tests.support.servers import Server, eventually

X = np.array([1, 2, 3, 4], np.float32)


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    limits = "--max-run-seconds", 2, "--max-abandoned-seconds", 1, "--max-memory-bytes", 2 << 30
    with Server(tmp_path_factory.mktemp("endless"), *limits) as server:
        yield server


def has_gone(process):
    return lambda: not process.is_running()


def test_others_keep_their_buffers_beside_an_abandoned_run_and_then_its_worker_goes(strict):
    with offrun.connect(strict.address) as culprit, offrun.connect(strict.address) as neighbour:
        spin, accumulate = culprit.compile(programs.SPIN).load(), neighbour.compile(programs.accumulate()).load()
        state, [old] = neighbour.put(X), strict.children("worker")
        with pytest.raises(offrun.DeadlineExceeded):
            spin.with_options(timeout=0.1)(programs.FOR_EVER)

        def a_new_lease_gets_a_new_worker():
            with offrun.connect(strict.address) as newcomer:
                newcomer.put(X)
                return len(strict.children("worker")) == 2

        eventually(a_new_lease_gets_a_new_worker)
        with offrun.connect(strict.address) as newcomer:
            kept = newcomer.put(X)
            assert int(spin(3)[0]) == 3
            time.sleep(0.5)
            [[state]] = accumulate.execution([state, X]).run_sync()
            assert (state.fetch().tolist(), old.is_running()) == ((X * 2).tolist(), True)
            state.delete()
            # Calls that keep nothing go to the new worker, so they cannot keep the old one alive.
            eventually(lambda: accumulate(X, X)[0].tolist() != (X * 2).tolist() or not old.is_running())
            assert not old.is_running()
            assert kept.fetch().tolist() == X.tolist()


def test_a_run_past_the_limit_fails_and_its_own_lease_keeps_the_data_that_it_goes_on_using(strict):
    with offrun.connect(strict.address) as client:
        spin, negate = (client.compile(each).load() for each in (programs.SPIN, programs.negate([4])))
        used, unused, [old] = client.put(X), client.put(X), strict.children("worker")
        [[steps, _]] = spin.execution([programs.FOR_EVER]).submit()
        with pytest.raises(offrun.ResourceExhausted, match="--max-run-seconds"):
            steps.fetch()
        assert unused.fetch().tolist() == X.tolist()
        eventually(lambda: negate(used)[0].tolist() != (-X).tolist() or not old.is_running())
        assert not old.is_running()
        assert used.fetch().tolist() == X.tolist()
        with pytest.raises(offrun.BufferLost, match="abandoned"):
            unused.fetch()


@pytest.mark.slow
def test_a_deadline_holds_in_a_queue_and_a_vanished_clients_runs_end(strict):
    with offrun.connect(strict.address, timeout=20) as client:
        spin, [old] = client.compile(programs.SPIN).load(), strict.children("worker")
        [[steps, _]] = spin.execution([programs.FOR_EVER]).submit()
        with pytest.raises(offrun.DeadlineExceeded):
            spin.with_options(timeout=0.1)(steps)
    eventually(has_gone(old))


@pytest.mark.slow
def test_a_long_run_that_has_finished_before_is_no_reason_to_replace_a_worker(tmp_path):
    with Server(tmp_path) as server, offrun.connect(server.address) as client:
        spin, steps, started = client.compile(programs.SPIN).load(), 600_000_000, time.monotonic()
        spin(steps)
        took, workers = time.monotonic() - started, server.children("worker")
        if took < 3:
            pytest.skip("this machine finishes the run before it could count as stuck")
        with pytest.raises(offrun.DeadlineExceeded):
            spin.with_options(timeout=0.1)(steps)
        time.sleep(took * 0.9)
        assert (int(spin(3)[0]), server.children("worker")) == (3, workers)


def test_endless_compiles_hold_up_nobody_and_end_when_nobody_waits(strict):
    with ThreadPoolExecutor() as pool, offrun.connect(strict.address) as other:
        with offrun.connect(strict.address) as culprit:
            waits = [pool.submit(culprit.compile, slow_to_compile(salt)) for salt in (0, 1)]
            eventually(lambda: len(strict.children("compiler")) >= 2)
            assert other.compile(programs.negate([7])).outputs[0].shape == (7,)
            with offrun.connect(strict.address, timeout=0.2) as hasty, pytest.raises(offrun.DeadlineExceeded):
                hasty.compile(slow_to_compile(0))
            time.sleep(1.3)  # One who gave up must not end the compile for another who still waits.
            assert not any(wait.done() for wait in waits)
            compilers = strict.children("compiler")
        eventually(lambda: sum(not compiler.is_running() for compiler in compilers) == 2)


def test_a_compile_past_the_limit_fails(tmp_path):
    options = "--max-compile-seconds", 1, "--max-memory-bytes", 2 << 30
    with Server(tmp_path, *options) as server, offrun.connect(server.address) as client:
        with pytest.raises(offrun.ResourceExhausted, match="--max-compile-seconds"):
            client.compile(slow_to_compile(0))
        assert server.children("compiler") == []
