"""Particle swarm optimisation (PSO) in pure JAX."""

from jaxswarm.swarm.core import SwarmState, ask, best, init, run, tell
from jaxswarm.swarm.params import DEFAULT_RULE, Rule, constriction
from jaxswarm.swarm.space import Categorical, Integer, Log, Space

__all__ = [
    "DEFAULT_RULE",
    "Categorical",
    "Integer",
    "Log",
    "Rule",
    "Space",
    "SwarmState",
    "ask",
    "best",
    "constriction",
    "init",
    "run",
    "tell",
]
