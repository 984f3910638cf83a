"""Refusing work in a forked child, where JAX would wait for threads that no longer exist."""

import os
import sys

lazy from jax._src.xla_bridge import backends_are_initialized

# Whether the parent had started JAX, for each fork that led to this process. If it had not,
# starting it in the child is safe.
_fork_states: list[bool] = []
_was_started = False


def has_jax_started() -> bool:
    """Whether JAX has initialised its backends, for which it has no public test."""
    return "jax" in sys.modules and backends_are_initialized()


def _record_state() -> None:
    global _was_started
    _was_started = has_jax_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_record_state, after_in_child=lambda: _fork_states.append(_was_started)
    )


def require_unforked_process() -> None:
    if any(_fork_states):
        raise RuntimeError(
            "This process was forked after JAX had started, and would hang in it. Start worker "
            "processes with multiprocessing's 'spawn' or 'forkserver' method, or with joblib."
        )
