"""Executables are stored once, loaded only if intact and private, and bounded in number."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from jaxswarm.runtime import compilation, executable_cache
from jaxswarm.runtime.compilation import CachedProgram
from jaxswarm.runtime.devices import device_scope, get_host_device
from jaxswarm.runtime.executable_cache import find_cache_directory, read_entry, write_entry

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXSWARM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def traces():
    return []


@pytest.fixture
def run_program(traces):
    """Each call gets a new function, which is not in memory, as in a new process."""

    def run_program(size=3, factor=2, call_count=1):
        @CachedProgram
        def scale(values, *, factor):
            traces.append(size)
            return factor * values

        def call(_):
            with device_scope(get_host_device()):
                actual = np.asarray(scale(np.arange(size), factor=factor))
            assert_array_equal(actual, factor * np.arange(size), strict=True)

        with ThreadPoolExecutor(call_count) as pool:
            list(pool.map(call, range(call_count)))

    return run_program


def get_only_entry():
    (path,) = find_cache_directory().iterdir()
    return path


def test_a_program_is_traced_once_for_each_shape_and_static_value(run_program, traces):
    run_program(call_count=4)
    run_program()
    assert traces == [3]
    run_program(size=4)
    run_program(factor=5)
    assert traces == [3, 4, 3]


def test_other_code_or_hardware_does_not_load_an_entry(run_program, traces, monkeypatch):
    run_program()
    monkeypatch.setattr(compilation, "_fingerprint_environment", lambda: "another processor")
    run_program()
    assert len(traces) == 2


@pytest.mark.parametrize("damage", [lambda b: b[:99], lambda b: b[:-1] + b"?", lambda b: b""])
def test_a_damaged_entry_is_repaired(run_program, traces, damage):
    run_program()
    get_only_entry().write_bytes(damage(get_only_entry().read_bytes()))
    run_program()
    run_program()
    assert len(traces) == 2


def test_an_entry_is_not_loaded_under_another_name():
    write_entry("first", b"code")
    assert read_entry("first") == b"code"
    get_only_entry().rename(find_cache_directory() / "second")
    assert read_entry("second") is None


@needs_posix
def test_what_another_user_could_have_written_is_not_loaded(monkeypatch):
    write_entry("key", b"code")
    directory, entry = find_cache_directory(), get_only_entry()
    assert [path.stat().st_mode & 0o777 for path in (directory, entry)] == [0o700, 0o600]
    for path, mode in (entry, 0o620), (entry, 0o602), (directory, 0o770), (directory, 0o1777):
        path.chmod(mode)
        assert read_entry("key") is None
        path.chmod(0o700)
    assert read_entry("key") == b"code"
    monkeypatch.setattr(executable_cache, "_USER_ID", os.geteuid() + 1)
    directory.rename(directory.with_name(f"executables-{os.geteuid() + 1}"))
    assert read_entry("key") is None


@pytest.mark.parametrize("value", ["", "file/cache"])
def test_programs_run_without_a_directory(run_program, traces, tmp_path, monkeypatch, value):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    monkeypatch.setenv("JAXSWARM_CACHE_DIR", value)
    run_program()
    run_program()
    assert (len(traces), os.listdir()) == (2, ["file"])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(st.lists(st.integers(0, 400), min_size=1, max_size=8))
def test_eviction_bounds_the_size_and_keeps_the_latest_entry(root, monkeypatch, sizes):
    monkeypatch.setattr(executable_cache, "MAX_BYTES", 1000)
    directory = find_cache_directory()
    (root / "notes.txt").write_bytes(bytes(2000))
    for index, size in enumerate(sizes):
        for path in directory.iterdir():  # the file system's clock is coarser than this loop
            os.utime(path, (0, path.stat().st_mtime - 1))
        write_entry(str(index), bytes(size))
        assert sum(path.stat().st_size for path in directory.iterdir()) <= 1000
        assert read_entry(str(index)) == bytes(size)
    assert (root / "notes.txt").exists()


def test_executables_in_memory_are_bounded(monkeypatch):
    monkeypatch.setenv("JAXSWARM_CACHE_DIR", "")
    program, device = CachedProgram(lambda values: values), get_host_device()
    initial_count = len(device.client.live_executables())
    with device_scope(device):
        for size in range(2 * compilation.MAX_LOADED_PROGRAMS):
            program(np.zeros(size))
    assert len(device.client.live_executables()) <= initial_count + compilation.MAX_LOADED_PROGRAMS


def test_importing_creates_no_file_and_changes_no_jax_setting(root):
    script = (
        "import jax; settings = dict(jax.config.values); from jaxswarm import SwarmSVC; "
        "import jaxswarm.evaluation.chunks; SwarmSVC(); "
        "assert all(jax.config.values[name] == value for name, value in settings.items())"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not root.exists()


def test_an_entry_is_complete_when_jax_has_its_own_cache(run_program, traces, tmp_path):
    """JAX's cache would return an executable that serialises without its machine code."""
    settings = {
        "jax_compilation_cache_dir": str(tmp_path / "jax"),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    previous = {name: jax.config.values[name] for name in settings}
    try:
        for name, value in settings.items():
            jax.config.update(name, value)
        run_program()
        get_only_entry().unlink()
        run_program()
        run_program()
    finally:
        for name, value in previous.items():
            jax.config.update(name, value)
    assert len(traces) == 2
