import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxswarm import Categorical, Integer, Log, minimize
from jaxswarm.runtime.errors import ErrorCode, InputError
from jaxswarm.swarm import Space, ask, init
from jaxswarm.swarm.minimize import run_compiled_block

BOUNDS = [(-5, 5)] * 2


def compute_sphere(x):
    return ((x - 1) ** 2).sum(axis=-1)


def compute_jax_sphere(x):
    return jnp.sum((x - 1) ** 2)


def test_minimize_solves_rosenbrock_deterministically():
    def compute_rosenbrock(x):
        return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2

    first, second = (minimize(compute_rosenbrock, BOUNDS, seed=3) for _ in range(2))
    assert_allclose(first.x, 1, atol=1e-2)
    assert (first.nit, first.nfev, first.stop_reason) == (1000, 40_000, "max_iter")
    assert_array_equal(first.x, second.x)
    assert (
        minimize(compute_sphere, BOUNDS, max_iter=2).fun
        != minimize(compute_sphere, BOUNDS, 40, 2, 1).fun
    )


def test_optimum_on_a_bound_is_approached_from_inside():
    result = minimize(lambda x: -x[0], [(0, 0.1)], max_iter=100)
    assert 0.1 - 1e-6 < float(result.x[0]) <= 0.1


def test_nan_region_is_avoided_and_counted():
    result = minimize(
        lambda x: jnp.where(x[0] < 0, jnp.nan, compute_sphere(x)), BOUNDS, max_iter=100
    )
    assert result.success
    assert result.fun < 1e-6
    assert 0 < result.n_non_finite < result.nfev


def test_no_finite_value_is_a_failure():
    result = minimize(lambda x: jnp.inf, BOUNDS, max_iter=3)
    assert not result.success
    assert "No evaluation was finite" in result.message


def test_patience_stops_on_a_step_function():
    result = minimize(lambda x: jnp.floor(compute_sphere(x)), BOUNDS, patience=5)
    assert (result.fun, result.stop_reason) == (0, "patience")
    assert result.nit < 30


def test_time_limit_stops_the_run():
    result = minimize(compute_sphere, BOUNDS, max_iter=10**10, time_limit=1e-3)
    assert result.stop_reason == "time_limit"
    assert "time_limit=0.001" in result.message


def test_classic_preset_equals_its_documented_options():
    options = {"patience": 4, "inertia": 0.75, "c1": 1.8, "c2": 2.0, "restart": False}
    for seed in range(5):
        expected = minimize(compute_sphere, BOUNDS, 8, 10, seed, **options)
        result = minimize(compute_sphere, BOUNDS, seed=seed, preset="classic")
        assert_array_equal(result.history, expected.history)
    constant = minimize(lambda x: 0.0, BOUNDS, preset="classic")
    assert (constant.nit, constant.nfev, constant.stop_reason) == (5, 40, "patience")


def test_function_is_retraced_in_each_call():
    target = [1.0]

    def compute_distance(x):
        return jnp.abs(x[0] - target[0])

    for target[0] in (1.0, -2.0):
        assert minimize(compute_distance, [(-5, 5)], max_iter=100).x == pytest.approx(
            target, abs=1e-3
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fun": lambda x: x}, r"shape \(\); got shape \(2,\)"),
        ({"bounds": [(0, 1), (2, 1)]}, r"bounds\[1\]"),
        ({"bounds": [(0, np.inf)]}, "finite"),
        ({"bounds": (0, 1)}, r"shape \(dimensions, 2\)"),
        ({"n_particles": 0}, "n_particles"),
        ({"c1": -1}, "c1"),
        ({"preset": "fast"}, "preset"),
        ({"fun": lambda x: np.array([float(x[0])])}, r"shape \(\); got shape \(1,\)"),
        ({"fun": lambda x: x.sum(), "vectorized": True}, r"shape \(40,\); got shape \(\)"),
        ({"fun": lambda x: None}, "got None"),
        ({"topology": "star"}, "topology"),
        ({"max_speed": 0}, "max_speed"),
        ({"x0": [np.inf, 0]}, "outside"),
        ({"fun": jnp.sum, "bounds": [(1e9 + 1, 1e9 + 20)]}, "too narrow for float32"),
        (
            {"fun": lambda x: jax.lax.while_loop(lambda a: a > 1, jnp.sqrt, x[0]), "polish": True},
            "gradients",
        ),
        ({"straight": 2}, "straight.*fraction"),
        ({"max_evaluations": 39}, "max_evaluations.*>= 40"),
        ({"x0": [9, 0]}, "outside"),
        ({"x0": [0, 0, 0]}, "shape"),
        ({"x0": np.zeros((41, 2))}, "41 points"),
        ({"polish": True, "jit": False}, "gradients"),
        ({"n_particles": 10**9}, "at most"),
        ({"bounds": {"a": Log(0, 1)}}, "'a'.*above 0"),
        ({"bounds": {"a": Integer(0, 1.5)}}, "'a'.*integers"),
        ({"bounds": {"a": ["x", "y"]}}, "'a'.*Categorical"),
        ({"bounds": {"a": (1, 0)}}, "'a'.*low ≤ high"),
        ({"bounds": {"a": Categorical(["x", "y"])}, "jit": True}, "must be numbers"),
    ],
)
def test_invalid_arguments_raise_with_the_parameter_name(arguments, message):
    with pytest.raises(InputError, match=message) as raised:
        minimize(**{"fun": compute_sphere, "bounds": BOUNDS, **arguments})
    assert raised.value.code == ErrorCode.INVALID_PARAMETER
    assert all(name in str(raised.value) for name in raised.value.api_names)


@pytest.mark.parametrize(
    ("fun", "options", "compiled"),
    [
        (compute_sphere, {}, True),
        (compute_jax_sphere, {}, True),
        (compute_sphere, {"vectorized": True}, True),
        (lambda x: math.dist(x, [1, 1]) ** 2, {}, False),
        (lambda x: compute_sphere(np.asarray(x)), {"vectorized": True}, False),
        (compute_sphere, {"jit": False}, False),
    ],
)
def test_compilation_and_dtype_follow_the_function_kind(fun, options, compiled):
    result = minimize(fun, BOUNDS, max_iter=60, **options)
    assert result.compiled == compiled
    assert_allclose(result.x, 1, atol=1e-3)
    assert result.x.dtype == (np.float32 if fun is compute_jax_sphere else np.float64)
    assert (len(result.history), result.history[-1]) == (60, result.fun)
    assert np.all(np.diff(result.history) <= 0)


def test_host_function_is_called_once_per_evaluation_and_may_mutate_its_argument():
    calls = []

    def record_and_overwrite(x):
        calls.append((x.copy(), compute_sphere(x)))
        x[:] = 0
        assert not jax.enable_x64.value
        return calls[-1][1]

    result = minimize(record_and_overwrite, BOUNDS, jit=False, max_evaluations=210)
    assert (len(calls), result.nfev, result.stop_reason) == (200, 200, "max_evaluations")
    point, value = min(calls, key=lambda call: call[1])
    assert (result.x.tolist(), result.fun) == (point.tolist(), value)


def test_function_that_catches_exceptions_is_not_compiled_to_a_constant():
    def compute_or_fall_back(x):
        try:
            return math.dist(x, [1, 1])
        except TypeError:
            return 1e9

    assert minimize(compute_or_fall_back, BOUNDS, max_iter=40).fun < 0.01


def test_exception_in_fun_propagates():
    with pytest.raises(ZeroDivisionError):
        minimize(lambda x: 1 / 0, BOUNDS)


def test_new_closures_seeds_and_limits_do_not_recompile():
    def find_minimum(center, **options):
        inertia = optax.linear_schedule(0.8, 0.4, 50)
        return minimize(
            lambda x: jax.nn.relu(compute_sphere(x - center)), BOUNDS, inertia=inertia, **options
        ).x

    find_minimum(np.zeros(2), max_iter=5)
    cache_size = run_compiled_block._cache_size()
    assert_allclose(
        find_minimum(np.array([1.0, -2.0]), max_iter=90, seed=5, c1=1.2), [2, -1], atol=1e-2
    )
    assert run_compiled_block._cache_size() == cache_size


def test_target_is_rounded_to_the_float_type():
    assert minimize(lambda x: compute_sphere(x) + 0.1, BOUNDS, target=0.1).stop_reason == "target"


def test_integer_variables_are_python_ints_by_default():
    result = minimize(lambda p: abs(10 ** p["n"] - 0.01), {"n": Integer(-4, 0)}, max_iter=3)
    assert (result.x, result.fun) == ({"n": -2}, 0)
    assert minimize(lambda p: p["n"] ** 3, {"n": Integer(1, 10**7)}, max_iter=40).fun == 1


def test_maximize_stops_at_target():
    result = minimize(lambda x: 3 - compute_sphere(x), BOUNDS, maximize=True, target=2.999)
    assert (result.stop_reason, result.fun) == ("target", result.history[-1])
    assert result.history[-2] < 2.999 <= result.fun <= 3


@pytest.mark.parametrize("jit", [True, False])
def test_callback_receives_each_generation_and_can_stop(jit):
    calls = []
    result = minimize(
        compute_sphere,
        BOUNDS,
        jit=jit,
        x0=[[2, 3]],
        callback=lambda g: calls.append(g) or g.nit == 5,
    )
    assert result.stop_reason == "callback"
    assert [call.nfev for call in calls] == [40, 80, 120, 160, 200]
    assert calls[0].positions[0].tolist() == [2, 3]
    assert calls[0].fun == pytest.approx(compute_sphere(calls[0].positions).min())
    assert_array_equal([call.fun for call in calls], result.history)
    assert_array_equal(minimize(compute_sphere, BOUNDS, jit=jit, x0=[2, 3], max_iter=5).x, result.x)


MIXED_SPACE = {
    "n": Integer(1, 9),
    "rate": Log(1e-6, 1),
    "shift": (-1, 1),
    "size": Categorical([8, 64, 16]),
}


def compute_mixed_loss(p):
    return (p["n"] - 3.4) ** 2 + (jnp.log10(p["rate"]) + 4) ** 2 + p["shift"] ** 2 - p["size"]


def test_named_variables_in_a_compiled_function():
    result = minimize(compute_mixed_loss, MIXED_SPACE, max_iter=100, jit=True)
    assert result.compiled
    assert result.x == {
        "n": 3,
        "rate": pytest.approx(1e-4, 0.02),
        "shift": pytest.approx(0, abs=0.01),
        "size": 64,
    }
    assert type(result.x["n"]) is int
    identity = minimize(lambda p: p["rate"], MIXED_SPACE, max_iter=3, jit=True)
    assert identity.fun == identity.x["rate"]


@pytest.mark.parametrize("vectorized", [False, True])
def test_result_is_exactly_the_evaluated_point(vectorized):
    space, calls = MIXED_SPACE | {"kind": Categorical(["a", None, ("b", 2)])}, []

    def record_points(p):
        rows = zip(*p.values(), strict=True) if vectorized else [p.values()]
        points = [dict(zip(p, row, strict=True)) for row in rows]
        values = [abs(x["n"] - 4) + x["rate"] + (x["kind"] is not None) for x in points]
        calls.extend(zip(points, values, strict=True))
        return values if vectorized else values[0]

    x0 = {"n": 9, "rate": 0.5, "shift": 1, "size": 16, "kind": "a"}
    result = minimize(record_points, space, max_iter=15, vectorized=vectorized, x0=x0)
    assert (result.x, result.fun) == min(calls, key=lambda call: call[1])
    assert (result.x["n"], result.x["kind"]) == (4, None)
    assert calls[0][0] == x0 | {"rate": pytest.approx(0.5)}


def test_initial_sample_is_uniform_over_integers_and_decades():
    space = Space({"n": Integer(1, 4), "rate": Log(1e-4, 1)})
    points = [space.point(position) for position in ask(init(0, space.bounds, 40))]
    assert np.bincount([p["n"] for p in points]).tolist() == [0, 10, 10, 10, 10]
    assert np.bincount([int(-math.log10(p["rate"])) for p in points]).tolist() == [10] * 4


def test_polish_converges_within_bounds():
    def compute_valley(x):
        return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    bounds = [(-2, 2)] * 3 + [(-2, 0.5)]
    unpolished, result = (
        minimize(compute_valley, bounds, max_iter=5, polish=polish) for polish in (False, True)
    )
    assert unpolished.fun > 1
    assert_allclose(result.x, [0.919, 0.843, 0.709, 0.5], atol=0.01)
    assert result.x[3] <= 0.5
    assert result.fun == pytest.approx(compute_valley(result.x).item(), 1e-4)
    assert result.nfev > unpolished.nfev


def test_polish_keeps_integers_and_never_worsens_the_result():
    unpolished, result = (
        minimize(compute_mixed_loss, MIXED_SPACE, max_iter=2, polish=polish, jit=True)
        for polish in (False, True)
    )
    assert (result.x["n"], result.x["size"]) == (unpolished.x["n"], unpolished.x["size"])
    assert result.x["rate"] == pytest.approx(1e-4, 0.02)
    assert (
        minimize(lambda x: jnp.floor(compute_sphere(x)), BOUNDS, max_iter=30, polish=True).fun == 0
    )


def test_default_rule_beats_constriction_on_a_rotated_ellipsoid():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 5)))[0]

    def compute_valley(x):
        return jnp.sum(jnp.logspace(0, 5, 5) * (rotation @ x) ** 2)

    values = {
        p: minimize(compute_valley, [(-5, 4)] * 5, max_iter=250, preset=p).fun
        for p in ("default", "constriction")
    }
    assert values["default"] < 1e-6 < 1e-2 < values["constriction"]


@pytest.mark.parametrize(("offset", "factor"), [(1e9, 1.0), (0.0, 1e-50), (0.0, 1e50)])
@pytest.mark.parametrize("polish", [False, True])
def test_plain_python_function_is_compiled_in_float64(offset, factor, polish):
    def compute_loss(x):
        return offset + factor * ((x[0] - 1) ** 2 + (x[1] - 2) ** 2)

    result = minimize(compute_loss, BOUNDS, max_iter=100, polish=polish)
    assert result.compiled
    assert_allclose(result.x, [1, 2], atol=0.01)
    assert not jax.enable_x64.value


def test_plain_python_function_accepts_bounds_too_narrow_for_float32():
    result = minimize(lambda x: (x[0] - 1e9 - 7) ** 2, [(1e9 + 1, 1e9 + 20)], max_iter=60)
    assert result.x[0] - 1e9 == pytest.approx(7, abs=1e-3)


def test_nondeterministic_function_is_not_compiled():
    rng = np.random.default_rng(0)
    assert not minimize(lambda x: x[0] * rng.normal(), BOUNDS, max_iter=2).compiled


@pytest.mark.parametrize(
    ("particle_count", "dimension_count", "max_iter"), [(5, 2, 100), (10, 10, 1000)]
)
def test_small_swarm_solves_a_quadratic(particle_count, dimension_count, max_iter):
    options = [(0, 1)] * dimension_count, particle_count, max_iter
    values = [minimize(lambda x: ((x - 0.98) ** 2).sum(), *options, seed).fun for seed in range(20)]
    assert max(values) < 1e-4


@pytest.mark.parametrize(
    "bounds", [([-9, -9], [9, 9]), {"a": Integer(3, 3), "b": Categorical([1])}]
)
def test_bounds_that_fix_every_variable_are_rejected(bounds):
    with pytest.raises(ValueError, match="bounds fix every variable"):
        minimize(compute_sphere, bounds)


def test_function_undefined_on_a_bound_is_compiled_in_float64():
    def compute_loss(point):
        return (point["x"] - 1e8 - 3) ** 2 + point["y"] + 1 / point["y"]

    result = minimize(compute_loss, {"x": (1e8 - 1000, 1e8 + 1000), "y": (0, 5)}, max_iter=200)
    assert result.fun == pytest.approx(2)
