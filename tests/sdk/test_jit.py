import asyncio
import dataclasses
import enum
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import offrun
from tests.support.servers import Server, got

X = np.array([1, 2, 3, 4], np.float32)


def assert_trees_match(remote, local):
    assert jax.tree.structure(remote) == jax.tree.structure(local)
    for ours, theirs in zip(jax.tree.leaves(remote), jax.tree.leaves(local), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(np.asarray(ours, np.float64), np.asarray(theirs, np.float64), rtol=1e-5, atol=1e-6)


async def test_pytrees_keywords_and_buffers_go_in_and_pytrees_come_out(client):
    def model(params, x, unused, *, shift):
        return {"y": params["w"] @ x + shift, "extra": [None, (x.sum(),)]}

    params = {"w": np.eye(4, dtype=np.float32)[::-1]}
    expected = jax.jit(model)(params, X, 0, shift=2)
    assert_trees_match(await got(client.jit(model)(params, X, 0, shift=2)), expected)
    resident = await got(client.jit(model, fetch=False)(await got(client.put(params)), unused=1, shift=2, x=X))
    assert isinstance(resident["y"], offrun.Buffer)
    assert_trees_match(await got(client.fetch(resident)), expected)


def test_a_registered_class_is_put_passed_and_fetched_as_a_pytree(blocking):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class State:
        layers: dict
        step: object

    advance = blocking.jit(lambda state: State({"w": -state.layers["w"]}, state.step + 1), fetch=False)
    state = blocking.fetch(advance(blocking.put(State({"w": X}, 0))))
    assert (state.layers["w"].tolist(), int(state.step)) == ((-X).tolist(), 1)


def test_it_traces_once_for_each_signature(blocking):
    traces = []

    def power(x, exponent, negate=False):
        traces.append(exponent)
        return -(x**exponent) if negate else x**exponent

    for options in ({"static_argnums": (1, 2)}, {"static_argnames": ["exponent", "negate"]}):
        traces.clear()
        remote = blocking.jit(power, **options)
        for _ in range(2):
            assert remote(X, 2).tolist() == [1, 4, 9, 16]
            assert remote(X + 1, 2).tolist() == [4, 9, 16, 25]
            assert remote(X, exponent=3, negate=True).tolist() == [-1, -8, -27, -64]
            assert remote(X[:1], 2).tolist() == [1]
        assert traces == [2, 3, 2]
    with pytest.raises(offrun.InvalidArgument, match="must be hashable"):
        remote(X, [2])
    with pytest.raises(offrun.InvalidArgument, match="no parameter 'exponnent'"):
        blocking.jit(power, static_argnames="exponnent")


def test_a_trace_is_not_reused_under_other_jax_settings(blocking):
    def draw(key, x):
        return jax.random.uniform(key, (2, 4)) + x

    remote, key = blocking.jit(draw), jax.random.key(0)
    for partitionable in (True, False, True):
        with jax.threefry_partitionable(partitionable):
            assert_trees_match(remote(key, X), jax.jit(draw)(key, X))
    with jax.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="rank_promotion"):
        remote(key, X)


async def test_concurrent_first_calls_trace_once(server):
    traces = []
    async with offrun.aio.connect(server.address) as client:
        remote = client.jit(lambda x: traces.append(1) or x + 7)
        assert [float(y) for y in await asyncio.gather(*map(remote, [0.0, 1.0, 2.0]))] == [7, 8, 9]
    assert traces == [1]


def test_dtypes_follow_jaxs_rules(blocking):
    half = X.astype(jnp.bfloat16)
    remote = blocking.jit(jnp.multiply)
    for arguments in (
        (half, 2.0),
        (half, np.float32(2)),
        (X.astype(np.float64), 2),
        (np.arange(4), True),
        (half, np.float64(2)),
        (np.arange(4, dtype=np.int8), enum.IntEnum("Level", "LOW HIGH").HIGH),
        (half, jnp.asarray(2.0)),
    ):
        assert_trees_match(remote(*arguments), jax.jit(jnp.multiply)(*arguments))
    assert remote(blocking.put(np.arange(4.0)), 2).dtype == np.float32
    assert remote(half, blocking.jit(lambda s: s + 1, fetch=False)(1.0)).dtype == jnp.bfloat16
    with jax.enable_x64(True):
        assert remote(np.array(2**40), 2).item() == 2**41
    for too_large in (2**40, blocking.put(2**40)):
        with pytest.raises(offrun.InvalidArgument, match="does not fit int32"):
            remote(too_large, 2)


def test_a_weak_type_lasts_through_puts_copies_and_fetches(blocking):
    multiply, half = blocking.jit(jnp.multiply), np.ones((), jnp.bfloat16)
    put, fetched = blocking.put(0.5), multiply(0.25, 2.0)
    for weak in (
        *(put, put.copy("cpu:1"), put.fetch(), blocking.fetch(put), put.reshape((1, 1)).swap_axes(0, 1)),
        *(fetched, fetched.copy(), blocking.put(fetched), fetched.reshape((1, 1)).swap_axes(0, 1)),
        *(blocking.put(jnp.asarray(0.5)), blocking.full((), 0.5), offrun.Tensor.full((), 0.5)),
    ):
        product = multiply(half, weak)
        assert (product.dtype, product.item()) == (jnp.bfloat16, 0.5)
    for strong in (blocking.put(np.float32(2)), blocking.full((), 2.0, np.float32), multiply(np.float32(1), 2.0)):
        assert multiply(half, strong).dtype == np.float32


def test_a_buffer_made_from_keys_holds_keys(blocking):
    keys = jax.random.split(jax.random.key(7, impl="rbg"), (2, 3))
    buffer = blocking.put(keys)
    for made, expected in (
        (buffer.copy(), keys),
        (buffer.reshape((-1, 4)), keys.reshape(-1)),
        (buffer.swap_axes(0, 1), keys.T),
    ):
        assert made.fetch().dtype == keys.dtype
        assert (blocking.fetch(made) == expected).all()
    for scramble in (lambda: buffer.reshape(-1), lambda: buffer.swap_axes(0, 2), lambda: buffer.swap_axes(-1, 1)):
        with pytest.raises(offrun.InvalidArgument, match="PRNG keys, whose bits are its last axis"):
            scramble()


@pytest.mark.parametrize("key", [jax.random.key(7), jax.random.PRNGKey(7), jax.random.key(7, impl="rbg")])
def test_prng_keys_go_in_come_out_and_stay_resident(blocking, key):
    def draw(key):
        key, used = jax.random.split(key)
        return key, jax.random.uniform(used, (3,))

    second = jax.jit(draw)(jax.jit(draw)(key)[0])
    fetched = blocking.jit(draw)(blocking.jit(draw)(key)[0])
    resident = blocking.jit(draw, fetch=False)
    for following, sample in (fetched, blocking.fetch(resident(resident(blocking.put(key))[0]))):
        assert following.dtype == key.dtype
        assert jax.random.bits(
            following if isinstance(following, jax.Array) else np.asarray(following)
        ) == jax.random.bits(second[0])
        assert sample.tolist() == second[1].tolist()


@pytest.mark.parametrize("fetch", [True, False])
def test_only_the_donated_argument_is_consumed(blocking, fetch):
    state, step = blocking.put(({"a": X}, X))
    result = blocking.jit(lambda step, state: {"a": state["a"] + step}, donate_argnums=1, fetch=fetch)(
        step, state=state
    )
    assert blocking.fetch(result)["a"].tolist() == (X * 2).tolist()
    assert step.fetch().tolist() == X.tolist()
    with pytest.raises(offrun.InvalidArgument, match="donated"):
        state["a"].fetch()


def test_it_runs_on_the_device_that_was_asked_for(blocking):
    assert blocking.jit(jnp.negative, device="cpu:2", fetch=False)(X).device == "cpu:2"
    with pytest.raises(offrun.Unsupported, match="no device 'tpu'"):
        blocking.jit(jnp.negative, device="tpu")(X)
    assert blocking.jit(lambda: None)() is None


def test_as_a_method_it_binds_self(blocking):
    @dataclasses.dataclass(frozen=True)
    class Scaler:
        factor: int

        @functools.partial(blocking.jit, static_argnums=0)
        def scale(self, x):
            return x * self.factor

    assert (Scaler(2).scale(1.0).item(), Scaler.scale(Scaler(3), 1.0).item()) == (2, 3)


def test_what_cannot_cross_to_a_server_is_unsupported(blocking):
    remote = blocking.jit(jnp.negative)
    for transform in (jax.grad, jax.jit, blocking.jit):
        with pytest.raises(offrun.Unsupported, match=r"put client\.jit outermost"):
            transform(remote)(1.0)
    for effect in (lambda x: jax.debug.print("{}", x), lambda x: jax.pure_callback(np.negative, x, x)):
        with pytest.raises(offrun.Unsupported, match="callback or a debug print"):
            blocking.jit(effect)(X)

    def unfinished():
        raise NotImplementedError("the caller's own")

    with pytest.raises(NotImplementedError, match="the caller's own"):
        blocking.jit(unfinished)()


def test_it_compiles_again_after_the_server_restarts(tmp_path):
    with Server(tmp_path) as first:
        client = offrun.connect(first.address)
        fetching, resident = client.jit(jnp.negative), client.jit(jnp.negative, fetch=False)
        fetching(X)
        old = resident(client.put(X.astype(np.float64)))
        old.wait()
    with Server(tmp_path, port=first.port), client:
        assert fetching(X).tolist() == (-X).tolist()
        assert resident(client.put(X.astype(np.float64))).fetch().tolist() == (-X).tolist()
        with pytest.raises(offrun.NotFound, match="this buffer is gone, because the server has restarted"):
            fetching(old)


def test_training_with_resident_state_gives_the_local_losses(blocking):
    optimizer = optax.adam(0.05)

    def step(state, x):
        weights, moments = state
        loss, gradients = jax.value_and_grad(lambda w: jnp.mean((jnp.tanh(x @ w["w"]) - 0.5) ** 2))(weights)
        updates, moments = optimizer.update(gradients, moments)
        return (optax.apply_updates(weights, updates), moments), loss

    def train(step, state):
        rng, losses = np.random.default_rng(0), []
        for _ in range(20):
            state, loss = step(state, rng.random((8, 4), np.float32))
            losses.append(loss)
        return losses

    weights = {"w": jnp.ones((4, 2))}
    start = (weights, optimizer.init(weights))
    remote = train(blocking.jit(step, donate_argnums=0, fetch=False), blocking.put(start))
    assert_trees_match(blocking.fetch(remote), train(jax.jit(step), start))
