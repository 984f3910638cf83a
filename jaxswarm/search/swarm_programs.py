"""The swarm's `init` and `tell` as cached programs, on the host.

An update is a few dozen numbers, which a GPU would take longer to return than to compute.
"""

from collections.abc import Sequence

import numpy as np
from jax import Array

from jaxswarm import swarm
from jaxswarm.runtime.compilation import CachedProgram
from jaxswarm.runtime.devices import device_scope, get_host_device


@CachedProgram
def init_swarm(seed: Array, box: Array, start: Array | None, *, count: int) -> swarm.SwarmState:
    return swarm.init(seed, box, count, start)


@CachedProgram
def tell_swarm(
    state: swarm.SwarmState, values: Array, coefficients: Array, *, topology: str
) -> swarm.SwarmState:
    return swarm.tell(state, values, swarm.Rule(*coefficients)._replace(topology=topology))


def create_swarm(
    seed: int, box: np.ndarray, particle_count: int, start: np.ndarray | None
) -> swarm.SwarmState:
    with device_scope(get_host_device()):
        return init_swarm(np.uint32(seed), box, start, count=particle_count)


def update_swarm(
    state: swarm.SwarmState, values: Sequence[float], rule: swarm.Rule
) -> swarm.SwarmState:
    with device_scope(get_host_device()):
        inertia = rule.inertia(state.generation) if callable(rule.inertia) else rule.inertia
        coefficients = np.array([inertia, *rule[1:-1]], float)
        return tell_swarm(state, np.array(values), coefficients, topology=str(rule.topology))
