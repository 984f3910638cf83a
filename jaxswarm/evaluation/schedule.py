"""The stage schedule, which takes a candidate from screening to a converged solution.

Gradient steps are cheap, but converge slowly at large C. Newton's method costs about as much as 600
of them from a good start, and several times that from a poor one, so gradient stages come first.
Checkpoints store indices into a schedule.
"""

from typing import NamedTuple

from jaxswarm.evaluation.plan import FOLDS_PER_CHUNK, ProblemShape


class Stage(NamedTuple):
    """One solve, which continues from where the previous stage stopped."""

    name: str
    tolerance: float  # the KKT violation; never below the caller's tol
    max_steps: int
    is_exact: bool = False  # float64 residuals, and tighter while a score could change
    use_newton: bool = False
    prefers_neighbor: bool = False  # a neighbor's solution may replace its own as the warm start
    may_use_small_block: bool = False  # a Newton working set that does not hold the free samples


SCREEN = Stage("screen", 0.3, 300, prefers_neighbor=True)
RESCREEN = Stage("rescreen", 0.3, 700, prefers_neighbor=True)
TIGHTEN = Stage("tighten", 0.03, 700)
CERTIFY = Stage("certify", 0, 2000, is_exact=True)
NEWTON = Stage("newton", 0, 150, is_exact=True, use_newton=True)
_NEWTON_REPEATS = 26  # a candidate can be eliminated only between stages
_SMALL_BLOCK_REPEATS = 10  # of those
# A fraction of the time of Newton's method on 1,000 free samples, in gradient steps. That time
# grows with their cube. Above the sample count, kernel products make up most of a step's time.
_NEWTON_COST_IN_STEPS, _PRODUCT_BOUND_SAMPLES = 60, 8000

# A solve that no race can eliminate keeps its cheap float32 residuals for longer.
_FULL_TIGHTEN = TIGHTEN._replace(tolerance=0.001)
_SINGLE_FIT_CERTIFY = CERTIFY._replace(max_steps=1000)
# On fewer samples, more gradient steps cost milliseconds and may save compiling the Newton program.
_LARGE_SAMPLE_COUNT, _LARGE_CERTIFY = 1024, CERTIFY._replace(max_steps=300)
# A linear kernel has no more free samples than features: Newton is cheap, and gradients are slow.
_LINEAR_MAX_STEPS = 150
_MAX_SAMPLES_WITHOUT_TIGHTEN = 256
# Up to here, an extra call costs a single fit more than float32 saves, so CERTIFY takes all steps.
_MAX_SAMPLES_FOR_ONE_CALL = 512
# A step limit covers this many working sets of samples, and is multiplied for more. SCREEN starts
# far from its solution, and so needs the most rounds.
_WORKING_SETS_PER_SCREEN_LIMIT, _WORKING_SETS_PER_LIMIT = 2, 6


def build_schedule(
    tol: float, shape: ProblemShape, working_set: int, is_racing: bool
) -> tuple[Stage, ...]:
    """The stages, in order, that end at the KKT violation ``tol`` or at their step limits."""
    size, tighten, certify = shape.pair_samples, TIGHTEN, CERTIFY
    if shape.is_single_fit:
        tighten, certify = _FULL_TIGHTEN, _SINGLE_FIT_CERTIFY
    if size > _LARGE_SAMPLE_COUNT:
        tighten, certify = tighten if is_racing else _FULL_TIGHTEN, _LARGE_CERTIFY
    if shape.kernel.has_primal_weights:
        tighten, certify = (s._replace(max_steps=_LINEAR_MAX_STEPS) for s in (tighten, certify))

    def scale_steps(stage: Stage) -> Stage:
        count = _WORKING_SETS_PER_SCREEN_LIMIT if stage is SCREEN else _WORKING_SETS_PER_LIMIT
        return stage._replace(max_steps=stage.max_steps * -(-size // (count * working_set)))

    float32_stages = [scale_steps(SCREEN), scale_steps(RESCREEN)]
    if size > _MAX_SAMPLES_WITHOUT_TIGHTEN:
        float32_stages.append(scale_steps(tighten))
    if shape.is_single_fit and size <= _MAX_SAMPLES_FOR_ONE_CALL:
        total_steps = sum(stage.max_steps for stage in (*float32_stages, certify))
        float32_stages, certify = [], certify._replace(max_steps=total_steps)
    newton_stages = (
        scale_steps(NEWTON)._replace(may_use_small_block=index < _SMALL_BLOCK_REPEATS)
        for index in range(_NEWTON_REPEATS)
    )
    stages = *float32_stages, scale_steps(certify), *newton_stages
    return tuple(stage._replace(tolerance=max(stage.tolerance, tol)) for stage in stages)


def limit_gradient_steps(stage: Stage, sample_count: int, folds: int, free_count: int) -> Stage:
    """``stage`` for a solve that is near its solution, so that Newton's method could finish it.

    Gradient steps then get time in proportion to the factorisations that they may save.
    """
    base = {TIGHTEN.name: TIGHTEN, CERTIFY.name: _LARGE_CERTIFY}.get(stage.name)
    if base is None or sample_count <= 2 * _LARGE_SAMPLE_COUNT:
        return stage
    steps = _NEWTON_COST_IN_STEPS * min(folds, FOLDS_PER_CHUNK) * (free_count / 1000) ** 3
    steps *= min(_PRODUCT_BOUND_SAMPLES / sample_count, 1)
    return stage._replace(max_steps=max(min(base.max_steps, stage.max_steps), int(min(steps, 1e6))))
