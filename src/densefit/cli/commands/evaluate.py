"""`densefit evaluate`: score a saved model on a table that has the targets."""

import warnings
from typing import Annotated

from typer import Option

from densefit.cli import options
from densefit.cli.groups import expand_groups
from densefit.cli.text import print_notes
from densefit.errors import DataWarning


@expand_groups(exclude=["save", "categorical"])
def evaluate(
    *,
    model: options.ModelFile,
    data: options.DataFile,
    target: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN", help="The column of true values. Inferred by default. Repeatable."
        ),
    ] = None,
    threshold: options.Threshold = None,
    output_options: options.OutputOptions,
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
    reading_options: options.ReadingOptions,
) -> None:
    """Score a model on a table that has the true values."""
    from densefit.cli import terminal
    from densefit.cli.training_output import write_requested_report
    from densefit.workflows.description import read_model_file
    from densefit.workflows.evaluation import evaluate_model
    from densefit.workflows.preflight import check_outputs

    check_outputs(output_options.paths, [model, data])
    pipeline = read_model_file(model).pipeline
    pipeline.ensemble.set_device(device, jobs)
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # they are the notes
        evaluation = evaluate_model(
            pipeline, data, target, options=reading_options.to_read_options(), threshold=threshold
        )
    print_notes(*evaluation.diagnostics)
    if output_options.as_json:
        terminal.print_json(evaluation.get_score_table())
    else:
        terminal.print_facts(evaluation.facts[:1])
        terminal.print_scores(evaluation)
    write_requested_report(evaluation, output_options)
