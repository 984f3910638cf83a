import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxswarm.swarm import Rule, ask, best, constriction, init, prng, run, tell

WIDE_BOUNDS = np.array([[-1e3, 1e3]] * 3)
BOUNDS = [(-5, 5)] * 2


def compute_sphere(x):
    return jnp.sum((x - 1) ** 2)


def make_clustered_swarm(n_particles=200):
    """A swarm far from its bounds, in which particle 0 has the best value."""
    start = np.random.default_rng(0).uniform(-1, 1, (n_particles, 3))
    return init(jax.random.key(0), WIDE_BOUNDS, n_particles, start), np.arange(
        n_particles, dtype=float
    )


def test_inertia_scales_the_velocity():
    state, values = make_clustered_swarm()
    moved = tell(state, values, Rule(0.5, 0, 0))
    assert_allclose(ask(moved), ask(state) + 0.5 * state.velocities, atol=1e-6)


@pytest.mark.parametrize("term", ["c1", "c2"])
def test_acceleration_terms_use_independent_uniform_draws(term):
    state, values = make_clustered_swarm()
    state = state._replace(
        personal_best_positions=ask(state) + 30, personal_best_values=jnp.asarray(values)
    )
    attractor = state.personal_best_positions if term == "c1" else state.personal_best_positions[:1]
    rule = Rule(0, 0, 0)._replace(**{term: 0.5})
    samples = []
    for _ in range(2):
        moved = tell(state, values + 1, rule)
        samples.append(np.asarray((ask(moved) - ask(state)) / (0.5 * (attractor - ask(state)))))
        state = moved
    columns = np.hstack(samples)
    assert -1e-5 <= columns.min() < 0.01
    assert 0.99 < columns.max() <= 1 + 1e-5
    assert np.abs(np.corrcoef(columns.T) - np.eye(6)).max() < 0.25


def test_inertia_schedule_receives_the_generation():
    state, values = make_clustered_swarm()
    rule = Rule(optax.linear_schedule(1.0, 0.0, 4), 0, 0)
    moved = tell(tell(state, values, rule), values, rule)
    assert_allclose(moved.velocities, 0.75 * state.velocities, atol=1e-6)


@given(st.integers(0, 2**31 - 1), st.floats(0, 2), st.floats(0, 6))
def test_positions_stay_in_bounds_and_best_value_is_monotonic(seed, inertia, coefficient):
    bounds = np.array([[-1.0, 2.0], [3.0, 3.0], [0.0, 0.125]])
    state, min_value = init(jax.random.key(seed), bounds, 8), np.inf
    for _ in range(10):
        positions = np.asarray(ask(state))
        assert np.all((positions >= bounds[:, 0]) & (positions <= bounds[:, 1]))
        values = np.sin(5 * positions).sum(axis=1)
        min_value = min(min_value, values.min())
        state = tell(
            state, values, Rule(inertia, coefficient, coefficient, coefficient, 0.5, restart=2.0)
        )
        assert best(state)[1] == min_value


def test_particles_approach_a_bound_without_reaching_it():
    state = init(0, np.array([[0.0, 1.0]]), 50)
    state = state._replace(velocities=jnp.full((50, 1), 100.0))
    moved = tell(state, ask(state)[:, 0], Rule(1, 0, 0))
    assert np.all((ask(state) < ask(moved)) & (ask(moved) < 1))
    assert np.mean(ask(tell(moved, ask(moved)[:, 0], Rule())) < ask(moved)) > 0.5


def test_max_speed_is_a_fraction_of_each_range():
    state = init(0, np.array([[0.0, 10.0], [0.0, 1000.0]]), 50)
    steps = np.abs(ask(tell(state, np.arange(50.0), Rule(max_speed=0.01))) - ask(state))
    assert_allclose(steps.max(axis=0), [0.1, 10], rtol=1e-4)


@pytest.mark.parametrize(
    ("topology", "follower_count"), [("global", 200), ("ring", 3), ("random", 8)]
)
def test_topology_sets_the_neighborhood_size(topology, follower_count):
    state, values = make_clustered_swarm()
    state = init(1, WIDE_BOUNDS, 200, ask(state).at[0].set(500))
    moved = tell(state, values, Rule(0, 0, 1, topology=topology))
    assert np.sum(ask(moved).max(axis=1) > 2) == pytest.approx(
        follower_count, abs=5 * (follower_count == 8)
    )


def test_straight_moves_and_differential_term():
    state, values = make_clustered_swarm()
    steps = ask(tell(state, values, Rule(0, 0, 1, straight=0.5))) - ask(state)
    fractions = (steps / (ask(state)[:1] - ask(state)))[1:]
    assert np.mean(np.ptp(fractions, axis=1) < 1e-3) == pytest.approx(0.5, abs=0.1)

    anisotropic = init(0, WIDE_BOUNDS, 200, ask(state) * np.array([[1, 10, 0]]))
    steps = ask(tell(anisotropic, values, Rule(0, 0, 0, c3=1))) - ask(anisotropic)
    assert_allclose(steps.std(axis=0), 1.47 * ask(anisotropic).std(axis=0), rtol=0.15)


def test_partial_and_full_restarts_keep_the_best():
    (state, values), rule = make_clustered_swarm(), Rule(0, 0, 0, restart=5.0)
    best_position, spreads = ask(state)[0], []
    for generation_values in [values] * 6 + [0 * values] * 6:
        state = tell(state, generation_values, rule)
        spreads.append(ask(state)[:, 0].std().item())
    assert spreads[5] == pytest.approx(spreads[4] / 4, rel=1e-3)
    assert spreads[5] < spreads[4] == spreads[0] < 1 < 100 < spreads[-1]
    assert (best(state)[0].tolist(), best(state)[1]) == (best_position.tolist(), 0)


def test_init_uses_start_then_latin_hypercube():
    positions = np.asarray(ask(init(3, np.array([[0.0, 20.0]] * 4), 21, np.full((1, 4), 7.0))))
    assert positions[0].tolist() == [7] * 4
    assert_array_equal(np.sort(positions[1:].astype(int), axis=0).T, [range(20)] * 4)
    assert np.abs(np.corrcoef(positions.T) - np.eye(4)).max() < 0.7


def test_prng_is_uniform_and_uncorrelated_across_seeds_and_generations():
    keys = [prng.fold_in(prng.make_key(jnp.array(s)), g) for s in (0, 1) for g in (0, 1)]
    rows = np.vstack(
        [prng.to_uniform_pair(prng.random_bits(k, (20_000,)), "float32") for k in keys]
    )
    assert min(stats.kstest(row, "uniform").pvalue for row in rows) > 1e-3
    lagged = np.vstack([rows, np.roll(rows, 1, axis=1)])
    assert np.abs(np.corrcoef(lagged) - np.eye(16)).max() < 0.03


def test_constriction_gives_the_default_coefficients():
    assert_allclose(constriction()[:3], Rule()[:3], atol=1e-4)
    with pytest.raises(ValueError, match="above 4"):
        constriction(2, 2)


def test_run_vmaps_over_seeds_and_rules():
    def compute_history(seed, inertia):
        return run(compute_sphere, init(seed, BOUNDS, 10), 30, Rule(inertia))[1]

    batched = jax.jit(jax.vmap(jax.vmap(compute_history, (0, None)), (None, 0)))
    histories = batched(jnp.arange(4), jnp.array([0.4, 1.2]))
    assert_allclose(histories[0, 2, :10], compute_history(2, 0.4)[:10], rtol=1e-2)
    assert len(set(histories[0, :, 0].tolist())) == 4
    assert np.median(histories[0, :, -1]) < 1e-3 * np.median(histories[1, :, -1])


def test_nan_is_worse_than_infinity():
    state, _ = make_clustered_swarm(3)
    position, value = best(tell(state, np.array([np.nan, np.inf, np.nan]), Rule()))
    assert value == np.inf
    assert_array_equal(position, ask(state)[1])


def test_tell_reports_expected_and_actual_shapes():
    with pytest.raises(ValueError, match=r"\(3,\).*\(3, 1\)"):
        tell(make_clustered_swarm(3)[0], np.zeros((3, 1)), Rule())
