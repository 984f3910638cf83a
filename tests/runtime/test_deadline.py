import math
import pickle
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from jaxswarm.runtime.deadline import Deadline, retry_on_interrupt


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """A manual clock. ``counter_offset`` stands for a process's own performance counter."""
    clock = SimpleNamespace(seconds=1000.0, counter_offset=-900.0)
    fake_time = SimpleNamespace(
        time=lambda: clock.seconds, perf_counter=lambda: clock.seconds + clock.counter_offset
    )
    monkeypatch.setattr("jaxswarm.runtime.deadline.time", fake_time)
    return clock


def test_no_timeout_never_expires(clock):
    root = Deadline.from_timeout(None)
    deadlines = root, root.create_child(0.1), pickle.loads(pickle.dumps(root))
    clock.seconds += 1e9
    for deadline in deadlines:
        assert (deadline.is_finite, deadline.is_expired) == (False, False)
        assert deadline.remaining_seconds == math.inf


def test_a_child_gets_a_fraction_of_the_remaining_time(clock):
    parent = Deadline.from_timeout(100)
    clock.seconds += 20
    child = parent.create_child(0.25)
    assert (child.remaining_seconds, child.create_child(0.5).remaining_seconds) == (20, 10)
    clock.seconds += 30
    assert (child.is_expired, child.remaining_seconds) == (True, 0)
    assert (parent.is_expired, parent.remaining_seconds) == (False, 50)


def test_a_child_of_an_expired_deadline_gets_a_grace_period_within_the_timeout(clock):
    long, short = Deadline.from_timeout(100), Deadline.from_timeout(2**-10)
    clock.seconds += 200
    assert 0 < long.create_child(0.1).remaining_seconds <= 1
    assert short.create_child(0.1).remaining_seconds == 2**-10


@pytest.mark.parametrize(("transfer_seconds", "expected_seconds"), [(5, 75), (90, 0)])
def test_a_pickled_deadline_keeps_its_wall_clock_end(clock, transfer_seconds, expected_seconds):
    deadline = Deadline.from_timeout(100)
    clock.seconds += 20
    pickled = pickle.dumps(deadline)
    clock.seconds += transfer_seconds
    clock.counter_offset = 12345.0
    restored = pickle.loads(pickled)
    assert (restored.duration, restored.remaining_seconds) == (100, expected_seconds)


def test_an_uninterrupted_call_keeps_its_deadline():
    function, deadline = Mock(return_value="model"), Deadline.from_timeout(100)
    assert retry_on_interrupt(function, deadline) == ("model", deadline)
    function.assert_called_once_with(deadline)


def test_a_first_interrupt_retries_with_a_short_deadline():
    function = Mock(side_effect=[KeyboardInterrupt, "model"])
    result, deadline = retry_on_interrupt(function, Deadline())
    assert (result, deadline.is_interrupted) == ("model", True)
    assert 0 < deadline.remaining_seconds < 10
    function.assert_called_with(deadline)


@pytest.mark.parametrize(("is_interrupted", "expected_call_count"), [(False, 2), (True, 1)])
def test_a_second_interrupt_propagates(is_interrupted, expected_call_count):
    function = Mock(side_effect=KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        retry_on_interrupt(function, Deadline.from_interrupt() if is_interrupted else Deadline())
    assert function.call_count == expected_call_count
