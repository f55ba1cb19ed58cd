"""The options that commands share. A command takes each dataclass as one parameter."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from densefit.backends.registry import BACKENDS
from densefit.cli.groups import create_option
from densefit.reading.schema import DateOrder, DecimalMark, ReadOptions

TaskName = Literal["classification", "regression"]
# The NumPy back end is a reference for tests.
DeviceName: Any = Literal[*(name for name in BACKENDS if name != "numpy")]

SGD_RATE, ADAM_RATE = 0.1, 0.001
# Headings in `--help`. An option without one is listed under "Options".
TABLES, FILES, IMAGES = "Training on a table", "Reading a table", "Training on images"

ModelFile = Annotated[
    Path, Argument(metavar="MODEL", help="A model, saved by this command or from Python.")
]
DataFile = Annotated[
    Path,
    Argument(
        metavar="DATA", help="A table, - for standard input, or a directory of IDX test images."
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Jobs = Annotated[int | None, Option(min=1, metavar="N", help="Maximum number of threads.")]
Quantiles = Annotated[
    list[float] | None,
    Option("--quantile", metavar="LEVEL", help="Add this quantile, such as 0.9. Repeatable."),
]
Threshold = Annotated[
    float | None,
    Option(
        min=0,
        max=1,
        metavar="PROBABILITY",
        help="Predict the second of two classes from this probability.",
    ),
]
Device = Annotated[DeviceName, Option(help="The device to compute on.")]


@dataclass(frozen=True)
class OutputOptions:
    save: Annotated[
        Path | None, Option("-o", "--save", metavar="MODEL", help="The file to save the model in.")
    ] = None
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Write an HTML page with charts.")
    ] = None
    as_json: AsJson = False

    @property
    def paths(self) -> dict[Any, Path | None]:
        """By the kind of result, as `check_outputs` takes them."""
        return {"a model": self.save, "a report": self.report}


@dataclass(frozen=True)
class RunOptions:
    """Options for both tables and images."""

    layers: Annotated[
        str | None, Option(metavar="SIZES", help="Hidden layer sizes, such as 100 or 256,128.")
    ] = None
    loss: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="For a table's numeric target: squared_error, absolute_error, poisson, gamma or "
            "tweedie. For images: any, by default cross_entropy.",
        ),
    ] = None
    time_limit: Annotated[
        float | None,
        Option(min=0, metavar="SECONDS", help="Stop at this limit, and keep the partial model."),
    ] = None
    resume: Annotated[bool, Option("--resume", help="Resume an unfinished run.")] = False
    overwrite: Annotated[
        bool,
        Option(
            "--overwrite",
            help="Discard an unfinished run, and let a partial model replace an earlier one.",
        ),
    ] = False
    seed: Annotated[
        int, Option(min=0, max=2**32 - 1, metavar="N", help="Seed of the split and the training.")
    ] = 0
    jobs: Jobs = None
    device: Device = "cpu"

    def __post_init__(self) -> None:
        sizes = [] if self.layers is None else self.layers.split(",")
        if not all(size.strip().isdecimal() and int(size) > 0 for size in sizes):
            raise BadParameter(
                f"expected positive integers such as 256,128; got {self.layers!r}",
                param_hint="'--layers'",
            )

    @property
    def sizes(self) -> tuple[int, ...] | None:
        return None if self.layers is None else tuple(map(int, self.layers.split(",")))


@dataclass(frozen=True)
class TargetOptions:
    """What to predict from a table, and which rows to score on."""

    targets: Annotated[
        list[str] | None,
        create_option(
            TABLES,
            "The column to predict, by name or position from 1. Repeatable.",
            "--target",
            metavar="COLUMN",
        ),
    ] = None
    task: Annotated[
        TaskName | None, create_option(TABLES, "Override the task inferred from the target.")
    ] = None
    time: Annotated[
        str | None,
        create_option(TABLES, "Hold out the latest rows by this column.", metavar="COLUMN"),
    ] = None
    group: Annotated[
        str | None,
        create_option(TABLES, "Split by whole groups of this column's values.", metavar="COLUMN"),
    ] = None
    random_split: Annotated[
        bool,
        create_option(
            TABLES, "Hold out random rows, despite a date or ID column.", "--random-split"
        ),
    ] = False
    weight: Annotated[
        str | None, create_option(TABLES, "Weight each row by this column.", metavar="COLUMN")
    ] = None
    test: Annotated[
        Path | None,
        create_option(TABLES, "Score on this file, and hold no rows out.", metavar="FILE"),
    ] = None

    def __post_init__(self) -> None:
        if (self.time is not None) + (self.group is not None) + self.random_split > 1:
            raise BadParameter("give only one of --time, --group and --random-split")


@dataclass(frozen=True)
class TableOptions:
    preset: Annotated[
        Literal["fast", "default", "best"], create_option(TABLES, "Trades time for accuracy.")
    ] = "default"
    members: Annotated[
        int | None,
        create_option(TABLES, "Number of networks in the ensemble.", metavar="N", minimum=1),
    ] = None
    text: Annotated[
        list[str] | None,
        create_option(TABLES, "Learn from this column's words. Repeatable.", metavar="COLUMN"),
    ] = None
    monotonic: Annotated[
        list[str] | None,
        create_option(
            TABLES,
            "The prediction never falls (1), or never rises (-1), as this column rises. "
            "Repeatable.",
            metavar="COLUMN=1|-1",
        ),
    ] = None
    class_weight: Annotated[
        list[str] | None,
        create_option(
            TABLES,
            "balanced, or one class's weight, such as fraud=10. Repeatable.",
            metavar="WEIGHT",
        ),
    ] = None
    refit: Annotated[bool, create_option(TABLES, "After scoring, train again on all the rows.")] = (
        True
    )
    scheduler: Annotated[
        str | None,
        create_option(TABLES, "Train on this Dask scheduler's workers.", metavar="ADDRESS"),
    ] = None

    def to_arguments(self, run: RunOptions, output_options: OutputOptions) -> dict[str, Any]:
        """Return the keywords that `train_table` and `tune_table` share."""
        return {
            "preset": self.preset,
            "hidden_layer_sizes": run.sizes,
            "loss": run.loss,
            "n_members": self.members,
            "class_weight": _parse_class_weight(self.class_weight or []),
            "text": self.text,
            "monotonic_cst": _parse_directions(self.monotonic or []) or None,
            "random_state": run.seed,
            "n_jobs": run.jobs,
            "verbose": True,
            "refit": self.refit and output_options.save is not None,
            "output": output_options.save,
            "overwrite": run.overwrite,
            "scheduler": self.scheduler,
        }


def _parse_directions(entries: list[str]) -> dict[str, int]:
    directions = {}
    for entry in entries:
        name, _, direction = entry.rpartition("=")
        if not name or name in directions or direction not in ("1", "+1", "-1"):
            raise BadParameter(
                f"expected COLUMN=1 or COLUMN=-1, once for each column; got {entry!r}",
                param_hint="'--monotonic'",
            )
        directions[name] = int(direction)
    return directions


def _parse_class_weight(texts: list[str]) -> str | dict[str, float] | None:
    if texts in ([], ["balanced"]):
        return texts[0] if texts else None
    weights = {}
    for text in texts:
        label, _, number = text.rpartition("=")
        with suppress(ValueError):
            if label and label not in weights and 0 <= float(number) < math.inf:
                weights[label] = float(number)
                continue
        raise BadParameter(
            "expected balanced alone, or CLASS=WEIGHT once for a class, with a weight of 0 or "
            f"more; got {text!r}",
            param_hint="'--class-weight'",
        )
    return weights


@dataclass(frozen=True)
class ReadingOptions:
    categorical: Annotated[
        list[str] | None,
        create_option(FILES, "Read this column as categorical. Repeatable.", metavar="COLUMN"),
    ] = None
    ignore: Annotated[
        list[str] | None, create_option(FILES, "Exclude this column. Repeatable.", metavar="COLUMN")
    ] = None
    missing: Annotated[
        list[str] | None,
        create_option(FILES, "An extra missing-value marker. Repeatable.", metavar="VALUE"),
    ] = None
    header: Annotated[
        bool | None,
        create_option(FILES, "Whether the first row is a header.", "--header/--no-header"),
    ] = None
    separator: Annotated[
        str | None,
        create_option(FILES, "The field separator; \\t for a tab.", metavar="CHARACTER"),
    ] = None
    decimal: Annotated[DecimalMark | None, create_option(FILES, "The decimal mark.")] = None
    date_order: Annotated[
        DateOrder | None, create_option(FILES, "The order of day, month and year.")
    ] = None
    encoding: Annotated[
        str | None, create_option(FILES, "The text encoding, such as cp1251.", metavar="NAME")
    ] = None
    sheet: Annotated[
        str | None, create_option(FILES, "The workbook sheet to read.", metavar="NAME")
    ] = None

    def to_read_options(self) -> ReadOptions:
        arguments = {name: value for name, value in vars(self).items() if value is not None}
        if self.separator == "\\t":
            arguments["separator"] = "\t"
        return ReadOptions(**arguments)


@dataclass(frozen=True)
class NetworkOptions:
    activation: Annotated[
        str,
        create_option(
            IMAGES, "Hidden activation, or one for each layer: relu,tanh.", metavar="NAMES"
        ),
    ] = "relu"
    output: Annotated[
        str | None,
        create_option(
            IMAGES, "Output activation. The default depends on the loss.", metavar="NAME"
        ),
    ] = None
    init: Annotated[
        Literal["gaussian", "glorot", "he"] | None, create_option(IMAGES, "Weight initialization.")
    ] = None
    optimizer: Annotated[
        Literal["adam", "adamw", "sgd"], create_option(IMAGES, "The update rule.")
    ] = "adam"
    rate: Annotated[
        float | None,
        create_option(IMAGES, f"Learning rate. Default: {ADAM_RATE}, or {SGD_RATE} for sgd."),
    ] = None
    l2: Annotated[
        float, create_option(IMAGES, "L2 penalty, divided by the row count.", minimum=0)
    ] = 0.0
    batch: Annotated[int, create_option(IMAGES, "Batch size.", metavar="N", minimum=1)] = 32
    epochs: Annotated[int, create_option(IMAGES, "Number of epochs.", metavar="N", minimum=1)] = 30
