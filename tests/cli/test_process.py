"""The command as a process: terminals, signals, pipes and imports."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from sklearn import datasets

from jaxswarm import SVC, DiagnosisWarning, SwarmSVR, load

# A test run in the background would pass on an ignored SIGINT.
SIGINT_SCRIPT = "import signal as s; s.signal(2, s.default_int_handler); import jaxswarm.__main__"


def read_to_end(terminal):
    output = b""
    with contextlib.suppress(OSError):  # how Linux ends a terminal's output
        while chunk := os.read(terminal, 4096):
            output += chunk
    os.close(terminal)
    return output


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_terminal_shows_progress():
    terminal, device = os.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    command = [sys.executable, "-m", "jaxswarm", "tune", "--example", "iris", "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=device, env=environment
    ) as process:
        os.close(device)
        output = read_to_end(terminal)
        assert json.load(process.stdout)["n_rows"] == 150
    assert b"6 candidates, best" in output


def test_the_command_loads_the_programs_that_the_library_compiled():
    # So large a C needs the proximal Newton stage, and with it LAPACK.
    arguments = ["tune", "--example", "diabetes", "--json"]
    arguments += ["--C", "2^20", "--gamma", "0.01", "--epsilon", "9"]
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    expected = SwarmSVR(C=2**20, gamma=0.01, epsilon=9)
    with pytest.warns(DiagnosisWarning):
        expected.fit(X, y)
    script = "import jaxswarm.evaluation.batch as b; b.solve_dual = None; import jaxswarm.__main__"
    stdout = subprocess.check_output([sys.executable, "-c", script, *arguments])
    assert json.loads(stdout)["best_score"] == pytest.approx(expected.best_score_, abs=1e-3)


def test_precompile_without_a_cache_is_an_error(run, monkeypatch):
    monkeypatch.setenv("JAXSWARM_CACHE_DIR", "")
    assert "Set JAXSWARM_CACHE_DIR" in run("precompile", code=2).stderr


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_sigint_before_any_result_exits_cleanly():
    terminal, device = os.openpty()
    command = [sys.executable, "-c", SIGINT_SCRIPT, "tune", "--example", "digits", "--no-cache"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=device,
        env={**os.environ, "TERM": "xterm"},
    ) as process:
        os.close(device)
        output = b""
        while b"compiling" not in output:
            output += os.read(terminal, 4096)
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        output += read_to_end(terminal)
        assert (process.stdout.read(), process.wait()) == (b"", 130)
    assert b"Traceback" not in output, output.decode()
    assert b"\x1b[?25h" in output  # the cursor is restored


def test_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", "-m", "jaxswarm", "tune", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "LIBSVM" in result.stdout
    assert "jaxlib" not in result.stderr


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_sigterm_saves_a_model_and_the_search_resumes(run, tmp_path, noisy):
    datasets.dump_svmlight_file(*noisy, "rows", zero_based=False)
    arguments = ["rows", "--search", "random", "--generations", "16", "--C", "1:256", "--json"]
    terminal, device = os.openpty()
    command = [sys.executable, "-c", SIGINT_SCRIPT, "tune", *arguments, "-o", "model.npz"]
    (tmp_path / "model.npz").write_text("an earlier model")
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=device, env=environment
    ) as process:
        os.close(device)
        output = b""
        while b"candidates" not in output:
            output += os.read(terminal, 4096)
        process.terminate()
        output += read_to_end(terminal)
        interrupted = json.load(process.stdout)
    assert (process.returncode, interrupted["stop_reason"]) == (130, "interrupted")
    assert b"same command" in output
    assert (tmp_path / "model.npz").read_text() == "an earlier model"
    assert load(interrupted["model_file"]).score(*noisy) > 0.7

    rejected = run("tune", *arguments, "-o", "model.npz", "--seed", 1, code=2)
    assert "model.npz.checkpoint belongs to another search" in rejected.stderr
    assert "differs in its --seed." in rejected.stderr
    resumed, uninterrupted = (
        json.loads(run("tune", *arguments, *o).stdout) for o in (["-o", "model.npz"], [])
    )
    assert resumed["notes"] == ["Resumed model.npz.checkpoint."]
    assert interrupted["n_evaluations"] < resumed["n_evaluations"]
    for key in ("best_params", "best_score", "n_evaluations", "n_support_vectors"):
        assert resumed[key] == uninterrupted[key]
    assert not (tmp_path / "model.npz.checkpoint").exists()


def test_closed_pipe_exits_silently(tmp_path, wine):
    SVC().fit(*wine).save(tmp_path / "model.npz")
    (tmp_path / "rows").write_text("1 1:0.5\n" * 100_000)
    command = [sys.executable, "-m", "jaxswarm", "predict", "model.npz", "rows", "--no-cache"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        assert process.stdout.readline() == b"prediction\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("arguments", [["--version"], ["predict", "model.npz", "rows.csv"]])
def test_full_disk_on_standard_output_is_one_error_line(arguments, tmp_path, wine):
    SVC().fit(*wine).save(tmp_path / "model.npz")
    np.savetxt(
        tmp_path / "rows.csv", wine[0], delimiter=",", header=",".join("abcdefghijklm"), comments=""
    )
    command = [sys.executable, "-m", "jaxswarm", *arguments]
    with open("/dev/full", "w") as stdout:
        result = subprocess.run(
            command, cwd=tmp_path, stdout=stdout, stderr=subprocess.PIPE, text=True
        )
    assert result.returncode == 2
    assert result.stderr == "Error: Cannot write standard output: No space left on device.\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_raises_an_error_and_does_not_hang():
    script = """
import os, signal
import jax.numpy as jnp, numpy as np
from jaxswarm import SVC, SwarmSVR, load, minimize
model, X, y = load("tests/released/regression.npz"), np.eye(10), np.arange(10) % 2
calls = [
    lambda: SVC().fit(X, y),
    lambda: SwarmSVR().fit(X, y),
    lambda: model.predict(np.zeros((100_000, 4))),
    lambda: minimize(jnp.sum, [(0, 1)]),
]
jnp.zeros(1).block_until_ready()
if os.fork() == 0:
    signal.alarm(60)
    for call in calls:
        try:
            call()
        except RuntimeError as error:
            print(error, flush=True)
    os._exit(0)
os.wait()
"""
    root = Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True)
    assert output.count("forked after JAX had started") == 4
