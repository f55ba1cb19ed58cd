"""`densefit tune`: search for the settings that suit a table, and save the best model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from densefit.cli import options
from densefit.cli.groups import expand_groups


@expand_groups(exclude=["time_limit", "resume", "device"])
def tune(
    *,
    data: Annotated[
        Path,
        Argument(metavar="DATA", help="A table, a directory of them, or - for standard input."),
    ],
    output_options: options.OutputOptions,
    search_time_limit: Annotated[
        float, Option("--time-limit", metavar="SECONDS", help="Time limit of the search.")
    ] = 60,
    trials: Annotated[
        int | None, Option(min=1, metavar="N", help="Maximum number of candidates.")
    ] = None,
    run: options.RunOptions,
    target: options.TargetOptions,
    table_options: options.TableOptions,
    reading_options: options.ReadingOptions,
) -> None:
    """Search around the given settings for better ones, within a time limit.

    For example: densefit tune sales.csv --target revenue --time-limit 300 -o model
    """
    if not search_time_limit > 0:
        raise BadParameter(
            f"must be more than 0; got {search_time_limit:g}", param_hint="'--time-limit'"
        )

    from densefit.workflows.preflight import check_outputs, list_training_files

    check_outputs(output_options.paths, list_training_files(data, target.test))

    from densefit.cli.training_output import TableOutput
    from densefit.workflows.training_table import TaskOptions
    from densefit.workflows.tune_table import tune_table

    output = TableOutput(output_options)
    result, search = tune_table(
        data,
        TaskOptions(
            target.targets or (),
            target.task,
            target.time,
            target.group,
            target.random_split,
            weight=target.weight,
        ),
        search_time_limit=search_time_limit,
        trials=trials,
        test=target.test,
        options=reading_options.to_read_options(),
        on_start=output.print_start,
        **table_options.to_arguments(run, output_options),
    )
    output.print_result(result, search.leaderboard)
