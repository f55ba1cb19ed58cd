"""`densefit train`: fit a model to a table or to images, score it and save it."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Context, Option

from densefit.cli import options
from densefit.cli.groups import create_option, expand_groups, reject_options
from densefit.cli.options import FILES, IMAGES, TABLES

_DEFAULT_IMAGE_LAYERS = (100,)


@expand_groups()
def train(
    context: Context,
    *,
    data: Annotated[
        Path | None,
        Argument(
            metavar="DATA",
            help="A table (CSV, xlsx, Parquet and more), - for standard input, "
            "a directory of tables, or a directory of IDX images such as MNIST.",
        ),
    ] = None,
    example: Annotated[
        Literal["digits"] | None, Option(help="Use bundled images in place of DATA.")
    ] = None,
    output_options: options.OutputOptions,
    run: options.RunOptions,
    target: options.TargetOptions,
    table_options: options.TableOptions,
    stream: Annotated[
        bool | None,
        create_option(
            TABLES,
            "Keep the rows on disk. Default: only if they exceed memory.",
            "--stream/--no-stream",
        ),
    ] = None,
    distill: Annotated[
        bool, create_option(TABLES, "Replace the ensemble by one small, fast network.", "--distill")
    ] = False,
    initial_model: Annotated[
        Path | None,
        create_option(
            TABLES, "Continue this model on the rows of DATA.", "--from", metavar="MODEL"
        ),
    ] = None,
    reading_options: options.ReadingOptions,
    network: options.NetworkOptions,
) -> None:
    """Train a model, and score it on rows that it has not seen.

    For example: densefit train sales.csv --target revenue -o model
    """
    if (data is None) == (example is None):
        raise BadParameter("give either DATA or --example digits")

    from densefit.reading.idx import is_idx_directory
    from densefit.workflows.preflight import check_device, check_outputs, list_training_files

    check_device(run.device)
    if data is None or (data.is_dir() and is_idx_directory(data)):
        for heading in (TABLES, FILES):
            reject_options(context, heading, "it is for a table, not for images")
        check_outputs(output_options.paths, [data])
        _train_on_images(data, output_options, run, network)
        return
    if data.is_dir() and not target.targets:
        raise ValueError(
            f"{data} lacks train-images-idx3-ubyte and the other IDX files; if it is a directory "
            "of tables, name the column to predict with --target"
        )
    check_outputs(output_options.paths, list_training_files(data, target.test))
    reject_options(context, IMAGES, "it is for images; a table's networks follow --preset")

    from densefit.cli.training_output import TableOutput
    from densefit.workflows.train_table import train_table

    output = TableOutput(output_options)
    result = train_table(
        data,
        target.targets,
        task=target.task,
        time=target.time,
        groups=target.group,
        random_split=target.random_split,
        weight=target.weight,
        test=target.test,
        options=reading_options.to_read_options(),
        stream=stream,
        distill=distill,
        initial_model=initial_model,
        resume=run.resume,
        on_start=output.print_start,
        time_limit=run.time_limit,
        device=run.device,
        **table_options.to_arguments(run, output_options),
    )
    output.print_result(result)


def _train_on_images(
    data: Path | None,
    output_options: options.OutputOptions,
    run: options.RunOptions,
    network: options.NetworkOptions,
) -> None:
    from densefit.cli.training_output import print_image_result
    from densefit.ops.optimizers import SGD, Adam, AdamW
    from densefit.workflows.run_directory import RunDirectory
    from densefit.workflows.train_images import Images, train_images

    activations = [name.strip() for name in network.activation.split(",")]
    network_arguments = {
        "activation": activations if len(activations) > 1 else activations[0],
        "output": network.output,
        "loss": "cross_entropy" if run.loss is None else run.loss,
        "init": network.init,
        "seed": run.seed,
        "n_jobs": run.jobs,
        "device": run.device,
    }
    optimizer_type = {"sgd": SGD, "adam": Adam, "adamw": AdamW}[network.optimizer]
    default_rate = options.SGD_RATE if optimizer_type is SGD else options.ADAM_RATE
    train_arguments = {
        "epochs": network.epochs,
        "batch_size": network.batch,
        "optimizer": optimizer_type(default_rate if network.rate is None else network.rate),
        "l2": network.l2,
        "progress": True,
        "time_limit": run.time_limit,
    }
    sizes = run.sizes or _DEFAULT_IMAGE_LAYERS
    with RunDirectory(output_options.save, run.resume, run.overwrite) as directory:
        images = Images.load_digits() if data is None else Images.read_directory(data)
        result = train_images(images, directory, sizes, network_arguments, train_arguments)
    print_image_result(result, images, output_options)
