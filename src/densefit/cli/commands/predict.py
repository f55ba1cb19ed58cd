"""`densefit predict`: one row of predictions for each row of a table."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from densefit.cli import options
from densefit.cli.groups import expand_groups
from densefit.cli.text import print_notes

_OTHER_FORMATS = (
    *(".xlsx", ".xls", ".ods", ".json", ".npy", ".npz", ".arrow", ".feather", ".arff"),
    *(".gz", ".bz2", ".xz", ".zst", ".zip"),
)


@expand_groups(exclude=["categorical"])
def predict(
    *,
    model: options.ModelFile,
    data: options.DataFile,
    output: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            metavar="FILE",
            help="A .csv, .tsv, .parquet or .jsonl file. Default: CSV on standard output.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Copy this column to the output. Repeatable."),
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add each class's probability.")
    ] = False,
    interval: Annotated[
        float | None,
        Option(
            metavar="COVERAGE", help="Add a prediction interval with this coverage, such as 0.9."
        ),
    ] = None,
    quantiles: options.Quantiles = None,
    outside: Annotated[
        bool, Option("--outside", help="Flag rows with values outside the training data.")
    ] = False,
    explain: Annotated[
        bool, Option("--explain", help="Add each column's contribution to the prediction.")
    ] = False,
    threshold: options.Threshold = None,
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
    reading_options: options.ReadingOptions,
) -> None:
    """Write a prediction for each row of a table."""
    output = None if str(output) == "-" else output
    suffix = "" if output is None else output.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise BadParameter(
            f"predictions are CSV, TSV, Parquet or JSON Lines; got {output}", param_hint="'-o'"
        )
    if interval is not None and not 0 < interval < 1:
        raise BadParameter(
            f"the coverage must be between 0 and 1; got {interval}", param_hint="'--interval'"
        )

    from densefit.files import open_atomic
    from densefit.workflows.description import read_model_file
    from densefit.workflows.prediction import PredictionWriter
    from densefit.workflows.preflight import check_outputs
    from densefit.workflows.table_writers import OUTPUT_FORMATS

    check_outputs({"predictions": output}, [model, data])
    pipeline, output_format = read_model_file(model).pipeline, OUTPUT_FORMATS.get(suffix, "CSV")
    pipeline.ensemble.set_device(device, jobs)
    writer = PredictionWriter(
        pipeline, keep or (), probabilities, interval, outside, quantiles or (), explain, threshold
    )
    with nullcontext(sys.stdout.buffer) if output is None else open_atomic(output) as stream:
        diagnostics = writer.write_predictions(
            data, reading_options.to_read_options(), stream, output_format
        )
        stream.flush()
    print_notes(*diagnostics)
