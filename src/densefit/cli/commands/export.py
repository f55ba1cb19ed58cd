"""`densefit export`: write a saved model as ONNX, a C header or JSON."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from densefit.cli import options


def export(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A model file, or a network in a .json file.")
    ],
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="FILE", help="The file to write: .onnx, .h or .json."),
    ],
    prefix: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The prefix of the names in a C header.",
            show_default="the file's name",
        ),
    ] = None,
    input_dtype: Annotated[
        Literal["float32", "float64"], Option(help="The type of a plain network's inputs.")
    ] = "float32",
    quantiles: options.Quantiles = None,
) -> None:
    """Write a model as ONNX, a C header or JSON, to run without densefit."""
    if output.exists() and output.samefile(model):
        raise BadParameter(f"it would overwrite the model, {model}", param_hint="'--output'")

    from densefit.export.files import export_model
    from densefit.workflows.description import read_model_file
    from densefit.workflows.file_kinds import EXPORT_KINDS, check_replaceable

    if kind := EXPORT_KINDS.get(output.suffix.lower()):  # `export_model` rejects other extensions
        check_replaceable(output, kind)
    footprint = export_model(
        read_model_file(model).model,
        output,
        prefix=prefix,
        input_dtype=input_dtype,
        quantiles=quantiles,
    )
    print(f"Wrote {output}" + ("" if footprint is None else f": {footprint}"))
