"""A saved model of any kind, and its description as JSON and as text."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from densefit.formatting import format_count, format_names
from densefit.scores import ScoreTable, TrainingSummary
from densefit.serialization.container import wrap_load_errors
from densefit.serialization.contents import is_json_file, read_contents
from densefit.serialization.functions import FunctionResolver
from densefit.serialization.savable import restore_model
from densefit.tabular.adapters import get_pipeline
from densefit.tabular.pipeline import TablePipeline
from densefit.tabular.records import restore_pipeline
from densefit.workflows.stored_values import StoredValues

type Facts = list[tuple[str, str]]  # titled lines of text


class ModelFile(NamedTuple):
    kind: str
    model: Any  # a tabular model is only its pipeline, which is far quicker to import
    summary: TrainingSummary | None = None

    @property
    def pipeline(self) -> TablePipeline:
        return get_pipeline(self.model)


def read_model_file(path: Path) -> ModelFile:
    """Read a model file, or a `Network` in JSON."""
    if is_json_file(path):
        from densefit.export.network_json import load_json

        return ModelFile("Network", load_json(path))
    contents = read_contents(path)
    with wrap_load_errors(path):
        if contents.kind.startswith("Tabular"):
            return ModelFile(contents.kind, restore_pipeline(contents), contents.summary)
        return ModelFile(
            contents.kind, restore_model(contents, FunctionResolver()), contents.summary
        )


@dataclass(frozen=True)
class ModelDescription:
    """The fields are the keys of the JSON of `densefit inspect`."""

    kind: str
    task: str
    targets: tuple[str, ...]
    classes: tuple[str, ...]
    columns: dict[str, str]
    columns_by_name: bool
    missing: list[str]
    networks: int
    sizes: tuple[int, ...]
    activations: list[str]
    parameters: int
    trained_rows: int | None
    complete: bool | None
    evaluation: ScoreTable | None
    stored: StoredValues

    def list_facts(self) -> Facts:
        networks = f"{format_count(self.networks, 'network')} of {'-'.join(map(str, self.sizes))}"
        row_count = self.trained_rows
        facts = [
            ("Model", f"{self.kind}, for {self.task}"),
            ("Target", format_names(self.targets)),
            *describe_classes(self.classes),
            *describe_inputs(self.columns),
            ("Matching", "" if self.columns_by_name else "columns match by position"),
            ("Missing", format_names(self.missing)),
            ("Size", f"{networks} ({', '.join(self.activations)})"),
            ("", format_count(self.parameters, "parameter")),
            *(("" if n else "Stores", line) for n, line in enumerate(self.stored.list_lines())),
            ("Trained", "" if row_count is None else f"on {format_count(row_count, 'row')}"),
            ("Stopped", "before the end of its training" * (self.complete is False)),
        ]
        return [(title, fact) for title, fact in facts if fact]


def describe_model(saved: ModelFile) -> ModelDescription:
    pipeline, summary = saved.pipeline, saved.summary
    schema, models = pipeline.schema, pipeline.ensemble.models
    file_columns = () if schema.file is None else schema.file.features
    names = [column.name for column in file_columns] or schema.names
    formats = [column.format for column in schema.columns if column.format]
    architecture = models[0].architecture
    return ModelDescription(
        saved.kind,
        "classification" if pipeline.class_names else "regression",
        schema.target_names,
        pipeline.class_names,
        {name: column.public_kind for name, column in zip(names, schema.columns, strict=True)},
        schema.has_names if schema.file is None else bool(schema.file.names),
        sorted({marker for column in (*file_columns, *formats) for marker in column.missing}),
        len(models),
        architecture.sizes,
        [activation.name for activation in architecture.activations],
        len(models) * sum(map(prod, architecture.parameter_shapes.values())),
        None if summary is None else summary.row_count,
        pipeline.ensemble.is_complete,
        None if summary is None else summary.scores,
        StoredValues.from_pipeline(pipeline),
    )


def describe_classes(names: Sequence[str]) -> Facts:
    return [("Classes", f"{len(names):,}: {format_names(names)}")] if names else []


def describe_inputs(column_kinds: Mapping[str, str]) -> Facts:
    """Return a line for each kind of column."""
    by_kind = defaultdict(list)
    for name, kind in column_kinds.items():
        by_kind[kind].append(name)
    return [
        (
            "" if index else "Inputs",
            f"{format_count(len(names), f'{kind} column')}: {format_names(names)}",
        )
        for index, (kind, names) in enumerate(by_kind.items())
    ]
