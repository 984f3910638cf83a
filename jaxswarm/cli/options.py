"""The commands' options, as one dataclass per group."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option


def _make_option(panel: str | None, description: str, *flags: str, **kwargs: Any) -> Any:
    return Option(*flags, help=description, rich_help_panel=panel, show_default=False, **kwargs)


_main = partial(_make_option, None)
_file = partial(_make_option, "File format")
_columns = partial(_make_option, "Columns", metavar="COLUMN")
_model = partial(_make_option, "Model")
_range = partial(_make_option, "Model", metavar="LOW:HIGH")
_search = partial(_make_option, "Search (advanced)")
_scoring = partial(_make_option, "Scoring")
_runtime = partial(_make_option, "Resources")
_grid = partial(_make_option, "As in LIBSVM's grid.py")


def _keep(destination: str) -> Any:
    return _main(f"Copy this column {destination}; repeatable.", metavar="COLUMN")


Text = str | None
TextList = list[str] | None
JsonFlag = Annotated[
    bool, Option("--json", metavar="", help="Print the results as JSON, for a program.")
]
VerbatimFlag = Annotated[
    bool, _main("Do not escape spreadsheet formulas.", "--verbatim", metavar="")
]
ModelPath = Annotated[Path, Argument(help="A file that `tune -o` or `model.save` wrote.")]


@dataclass
class FileOptions:
    encoding: Annotated[Text, _file("Such as cp1252 or utf-16. Default: UTF-8.")] = None
    separator: Annotated[Text, _file("One character, or tab. Default: detected.")] = None
    decimal: Annotated[Text, _file("A point or a comma. Default: detected.")] = None
    thousands: Annotated[str, _file("The thousands separator.")] = ""
    missing: Annotated[
        TextList, _file("Text that means an empty cell, such as -999; repeatable.")
    ] = None
    no_header: Annotated[
        bool, _file("The first row is data; name the columns 1, 2, ...", "--no-header", metavar="")
    ] = False
    skip_lines: Annotated[Text, _file("Line numbers to skip, such as 1-3,150.")] = None
    sheet: Annotated[Text, _file("The name of the workbook's sheet.")] = None


@dataclass
class DataOptions:
    file: Annotated[
        Path | None, Argument(help="The table: Excel, CSV, TSV, Parquet, ARFF or LIBSVM.")
    ] = None
    example: Annotated[
        Text, _main("Try a built-in table: digits, iris, wine, breast_cancer or diabetes.")
    ] = None
    target: Annotated[Text, _main("The column to predict.", metavar="COLUMN")] = None
    task: Annotated[
        Text,
        _columns(
            "classification (a category) or regression (a quantity). Default: detected.",
            metavar="TASK",
        ),
    ] = None
    group: Annotated[
        Text,
        _columns("Marks related rows, such as one patient's, which are then held out together."),
    ] = None
    weight: Annotated[Text, _columns("How much each row counts.")] = None
    ignore: Annotated[
        TextList, _columns("Columns that the model must not use, comma-separated.")
    ] = None
    categorical: Annotated[
        TextList, _columns("Columns of categories, such as postcodes, to read as written.")
    ] = None
    numeric: Annotated[
        TextList, _columns("Columns to use as numbers, although they look like identifiers.")
    ] = None


@dataclass
class SearchOptions:
    kernel: Annotated[
        str, _model("rbf (default), linear, poly, laplacian, tanimoto, auto or precomputed.")
    ] = "rbf"
    C: Annotated[
        Text, _range("The cost of an error: a range or one value, such as 2^-5.", "--C", "-C")
    ] = None
    gamma: Annotated[Text, _range("The kernel coefficient. Default: from the data.")] = None
    degree: Annotated[Text, _range("The polynomial kernel's degree. Default: 2:5.")] = None
    coef0: Annotated[Text, _range("The polynomial kernel's constant. Default: 1.")] = None
    epsilon: Annotated[Text, _range("The half-width of the ε-tube, in regression.")] = None
    class_weight: Annotated[
        Text, _model("Make a rare class count more: balanced, tune, LOW:HIGH or LABEL=2,LABEL=1.")
    ] = None
    calibrate: Annotated[
        bool, _model("Also predict each class's probability.", "--calibrate", metavar="")
    ] = False
    scale: Annotated[
        bool | None, _model("Standardise the columns. Default: if it scores better.", metavar="")
    ] = None
    feature_weights: Annotated[
        Text, _model("learn: weight the columns, if that scores better.", metavar="learn")
    ] = None
    feature_blocks: Annotated[
        TextList, _model("Tune a weight for columns: a,b or a:z or gene_*.", metavar="NAME=COLUMNS")
    ] = None
    metric: Annotated[
        Text,
        _scoring(
            "The score to optimise: accuracy, balanced_accuracy, auc, mcc, f1, r2, mae, ...",
            "--metric",
            "--scoring",
        ),
    ] = None
    pos_label: Annotated[
        Text,
        _scoring("The class to detect, such as a disease. Default: 1, or a clearly rarer one."),
    ] = None
    folds: Annotated[
        int,
        _scoring(
            "The parts that the rows are split into, for scoring. Default: 5.", "--folds", "--cv"
        ),
    ] = 5
    search: Annotated[Text, _search("swarm (default), grid or random.")] = None
    selection: Annotated[str, _search("best, or one_se (one-standard-error rule).")] = "best"
    preset: Annotated[str, _search("Swarm settings: default, constriction or classic.")] = "default"
    particles: Annotated[int | None, _search("The number of particles.")] = None
    generations: Annotated[int | None, _search("The maximum number of generations.")] = None
    patience: Annotated[int | None, _search("The maximum generations without improvement.")] = None
    inertia: Annotated[float | None, _search("The inertia weight of the velocity update.")] = None
    c1: Annotated[float | None, _search("The cognitive (personal best) coefficient.")] = None
    c2: Annotated[float | None, _search("The social (swarm's best) coefficient.")] = None
    tol: Annotated[float, _search("The solver's KKT tolerance. Default: 0.001.")] = 1e-3
    seed: Annotated[int, _search("The seed of the folds and the swarm. Default: 0.")] = 0
    time_limit: Annotated[float | None, _runtime("Seconds for one search and its refit.")] = None
    memory_limit: Annotated[float | None, _runtime("Bytes for one search, such as 2e9.")] = None


@dataclass
class RuntimeOptions:
    device: Annotated[Text, _runtime("cpu, cuda, cuda:N or a list. Default: GPUs, or CPU.")] = None
    cache: Annotated[bool, _runtime("Cache compiled programs for later runs.", metavar="")] = True


@dataclass
class WorkerOptions:
    n_jobs: Annotated[int | None, _runtime("The number of concurrent jobs.", "--jobs")] = None
    scheduler: Annotated[Text, _runtime("Run on this Dask scheduler.", metavar="ADDRESS")] = None


@dataclass
class TunePaths:
    output: Annotated[Path | None, _main("Save the model here.", "--output", "-o")] = None
    report: Annotated[Path | None, _main("Write a web page (.html) with plots here.")] = None
    test: Annotated[Path | None, _main("Another table with the target, to score the model on.")] = (
        None
    )
    checkpoint: Annotated[
        Path | None, _main("Resume an interrupted run from here. Default: OUTPUT.checkpoint.")
    ] = None
    importances: Annotated[
        bool, _main("Measure which columns matter.", "--importances", metavar="")
    ] = False


@dataclass
class PredictOutput:
    path: Annotated[
        Path | None, _main("A .csv, .xlsx or .parquet file. Default: the screen.", "--output", "-o")
    ] = None
    keep: Annotated[TextList, _keep("to the output")] = None
    verbatim: VerbatimFlag = False


@dataclass
class EvaluateOutput:
    report: Annotated[
        Path | None, _main("Write a web page (.html) with the results and plots.")
    ] = None
    predictions: Annotated[
        Path | None, _main("Write each row's held-out prediction: .csv, .xlsx or .parquet.")
    ] = None
    keep: Annotated[TextList, _keep("to --predictions")] = None
    verbatim: VerbatimFlag = False


@dataclass
class ExportOutput:
    format: Annotated[
        Literal["libsvm", "onnx"] | None, _main("Default: libsvm, unless OUTPUT ends in .onnx.")
    ] = None
    prefix: Annotated[
        Path | None, _main("Write OUTPUT.model and .range, or OUTPUT.onnx.", "--output", "-o")
    ] = None
    rows: Annotated[Path | None, _main("A file to encode as LIBSVM text, in OUTPUT.rows.")] = None


@dataclass
class GridOptions:
    log2c: Annotated[Text, _grid("The grid of C.", "-log2c", metavar="BEGIN,END,STEP")] = None
    log2g: Annotated[Text, _grid("The grid of gamma.", "-log2g", metavar="BEGIN,END,STEP")] = None
    v: Annotated[int | None, _grid("Cross-validation folds.", "-v")] = None
    out: Annotated[Text, _grid("Write each point's score here.", "-out", metavar="PATH")] = None
    gnuplot: Annotated[Text, _grid("Ignored.", "-gnuplot", hidden=True)] = None
    svmtrain: Annotated[Text, _grid("Ignored.", "-svmtrain", hidden=True)] = None


def flatten_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Expose the fields of each dataclass parameter to Typer as separate parameters."""
    groups, parameters = dict[str, Any](), list[inspect.Parameter]()
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter)
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]

    @wraps(command)
    def wrapper(**kwargs: Any) -> None:
        for name, group in groups.items():
            kwargs[name] = group(**{field.name: kwargs.pop(field.name) for field in fields(group)})
        command(**kwargs)

    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
