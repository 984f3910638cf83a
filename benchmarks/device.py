"""Test and time the default search on a GPU, or compile it for an H100 without one.

python benchmarks/device.py [--data DIRECTORY] [--output FILE] [--minutes 8]
python benchmarks/device.py --compile-only

A run needs the test extra. Each result is appended to the output file as it arrives, the most
important first, and no step runs past the deadline. With no GPU, the CPU runs the GPU's plan.
Without a data directory, generated rows of the same shapes replace the public sets.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path

from device_compile import compile_all
from device_worker import STAGES, VARIANTS, FitResult, run_worker
from joblib import cpu_count
from sets import SHAPES, Split, generate_split, load_splits
from speed import EXIT_TIMED_OUT, time_tuner

# The fraction of the remaining time that each step may take.
FIRST_FIT_FRACTION, WARM_FIT_FRACTION = 0.3, 0.15
PEER_STEPS = [
    ("satimage", "grid", 0.4),
    ("spambase", "TorchKM", 0.2),
    ("magic04", "TorchKM", 0.4),
    ("a9a", "TorchKM", 0.25),
    ("magic04", "grid", 0.8),
    ("a9a", "grid", 1.0),
]
MIN_PEER_SECONDS = 5
DEVICE_NAME_SCRIPT = """
from jaxswarm.runtime.devices import find_devices, format_devices
print(format_devices(*find_devices(None)))
"""
PARITY_TESTS = "tests/estimators/test_parity.py"
COLUMNS = "set", "tuner", "fit", "seconds", "× default's", "candidates", "CV %", "test %"


class Report:
    """A Markdown table that is on disk after every row, and the run's deadline."""

    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self.deadline = path, time.perf_counter() + seconds
        self.default_seconds: dict[str, float] = {}  # of each set's warm fit
        self.has_failure = False
        path.write_text("", encoding="utf-8")

    def get_timeout(self, fraction: float) -> float:
        return fraction * max(self.deadline - time.perf_counter(), 0)

    def write_line(self, text: str) -> None:
        print(text, flush=True)
        with self.path.open("a", encoding="utf-8") as file:
            print(text, file=file)

    def write_row(self, *cells: object) -> None:
        self.write_line(f"| {' | '.join(map(str, cells))} |")

    def format_ratio(self, set_name: str, seconds: float) -> str:
        default_seconds = self.default_seconds.get(set_name)
        return f"{seconds / default_seconds:.1f}" if default_seconds else ""


@contextmanager
def start_parity_tests(report: Report) -> Iterator[Callable[[], None]]:
    """Run the parity tests in the background. Yields a function that waits for their row."""
    timeout = max(report.get_timeout(FIRST_FIT_FRACTION), 1)
    # The timeout command terminates pytest's worker processes too.
    command = ["timeout", str(timeout), sys.executable, "-m", "pytest", PARITY_TESTS]
    command += ["-q", "-m", "", "--dist", "load", "-n", str(min(cpu_count() // 2, 6))]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=log, stderr=log) as process,
    ):

        def wait_for_tests() -> None:
            exit_code = process.wait()
            log.seek(0)
            lines = log.read().splitlines() or [""]
            summary = (
                f"timed out after {timeout:.0f} s" if exit_code == EXIT_TIMED_OUT else lines[-1]
            )
            report.has_failure |= exit_code != 0
            report.write_row("parity tests", "FAILED: " * bool(exit_code) + summary)
            if exit_code:
                print(*lines, sep="\n", file=sys.stderr)

        yield wait_for_tests


def receive_fit(
    report: Report, connection: Connection, labels: tuple[str, str, str], timeout: float
) -> bool:
    """Write the row of a worker's next fit. Returns whether it arrived."""
    set_name, variant, fit_name = labels
    try:
        result: FitResult | None = connection.recv() if connection.poll(timeout) else None
    except EOFError, ConnectionError:
        report.has_failure |= variant == "default"
        report.write_row(*labels, "FAILED: the process exited")
        return False
    if result is None:
        report.has_failure |= variant == "default"
        report.write_row(*labels, "timed out")
        return False
    if (variant, fit_name) == ("default", "warm"):
        report.default_seconds[set_name] = result.seconds
    times = f"{result.seconds:.2f}", report.format_ratio(set_name, result.seconds)
    scores = f"{result.selection_score:.2f}", f"{result.test_accuracy:.2f}"
    stages = [
        "{:.2f} ({:.0f}, {:.0f})".format(*result.stages[stage]) if stage in result.stages else ""
        for stage in STAGES
    ]
    host_seconds = result.seconds - sum(totals[0] for totals in result.stages.values())
    report.write_row(
        *labels, *times, result.candidate_count, *scores, *stages, f"{host_seconds:.2f}"
    )
    return True


def time_searches(
    report: Report,
    data: dict[str, Split],
    variants: Sequence[str],
    wait_until_idle: Callable[[], None] = lambda: None,
) -> None:
    """Run all first fits, which compile, in parallel. Then time the warm fits one at a time."""
    context, workers = multiprocessing.get_context("spawn"), {}
    first_fit_deadline = time.perf_counter() + report.get_timeout(FIRST_FIT_FRACTION)
    with ExitStack() as cleanup:
        for variant in variants:
            for set_name in data:
                connection, worker_end = context.Pipe()
                process = context.Process(target=run_worker, args=(worker_end, variant))
                process.start()
                cleanup.callback(process.kill)
                worker_end.close()
                workers[set_name, variant] = process, connection
        for (set_name, _), (_, connection) in workers.items():
            connection.send(data[set_name])
        for labels, (process, connection) in list(workers.items()):
            timeout = max(first_fit_deadline - time.perf_counter(), 0)
            if not receive_fit(report, connection, (*labels, "first"), timeout):
                process.kill()
                del workers[labels]
        wait_until_idle()
        for labels, (process, connection) in workers.items():
            connection.send("start")
            receive_fit(
                report, connection, (*labels, "warm"), report.get_timeout(WARM_FIT_FRACTION)
            )
            process.kill()
            process.join()


def time_peer(report: Report, set_name: str, split: Split, tuner: str, timeout: float) -> None:
    write_row = partial(report.write_row, set_name, tuner, "warm")
    if timeout < MIN_PEER_SECONDS:
        write_row("not reached")
        return
    result = time_tuner(tuner, [split], sys.executable, timeout)
    ratio = report.format_ratio(set_name, result.seconds)
    if result.failure:
        write_row(result.failure, f"> {ratio}" if ratio and result.seconds == timeout else "")
    else:
        write_row(f"{result.seconds:.2f}", ratio, "", "", f"{result.accuracies.mean():.2f}")


def run_benchmark(report: Report, set_names: Sequence[str], data_directory: Path | None) -> None:
    # The processes share the GPU, so none may preallocate its memory. This one never uses it.
    os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    device = subprocess.check_output([sys.executable, "-c", DEVICE_NAME_SCRIPT], text=True).strip()
    source = "public sets" if data_directory else "generated rows in the sets' shapes"
    report.write_line(f"Device: {device}; {cpu_count()} cores; JAX {version('jax')}; {source}.")
    report.write_line("First fits run in parallel. A stage has seconds (calls, serial steps).\n")
    report.write_row(*COLUMNS, *STAGES, "host")
    report.write_row(*["---"] * (len(COLUMNS) + len(STAGES) + 1))
    with start_parity_tests(report) as wait_for_tests:
        # After the tests have started, since their reference is the CPU's own plan.
        os.environ["JAXSWARM_PLAN"] = "gpu"
        data = {
            name: next(load_splits(name, data_directory))
            if data_directory
            else generate_split(name)
            for name in set_names
        }
        time_searches(report, data, VARIANTS[:1], wait_for_tests)
    time_searches(report, data, VARIANTS[1:])
    for set_name, tuner, fraction in PEER_STEPS:
        if set_name in data:
            time_peer(report, set_name, data[set_name], tuner, report.get_timeout(fraction))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile-only", action="store_true", help="needs the cuda13 extra")
    parser.add_argument("--sets", nargs="+", choices=SHAPES)
    parser.add_argument("--data", type=Path, metavar="DIRECTORY")
    parser.add_argument("--output", type=Path, default=Path("device.md"))
    parser.add_argument("--minutes", type=float, default=8)
    arguments = parser.parse_args()
    if arguments.compile_only:
        sys.exit(not compile_all(arguments.sets or ["german", "satimage", "a9a"]))
    report = Report(arguments.output, 60 * arguments.minutes - 10)  # 10 s for imports
    run_benchmark(report, arguments.sets or list(SHAPES), arguments.data)
    sys.exit(report.has_failure)


if __name__ == "__main__":
    main()
