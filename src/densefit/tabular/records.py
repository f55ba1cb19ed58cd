"""A fitted `TablePipeline` as a model file holds it, and the checks on loading one."""

from dataclasses import dataclass

import numpy as np

from densefit.arrays import Array
from densefit.backends.model import Model
from densefit.checks import check_count
from densefit.data.schema import Schema
from densefit.nn.layers import Parameters
from densefit.ops.losses import get_default_output, resolve_loss
from densefit.preprocessing.encoder import FEATURE_TYPES, FeatureEncoder
from densefit.preprocessing.feature import check_floats
from densefit.preprocessing.targets import ClassProbabilities, Standardization
from densefit.serialization.contents import Contents
from densefit.serialization.functions import FunctionResolver
from densefit.serialization.labels import LabelsRecord, record_labels, restore_labels
from densefit.serialization.records import (
    ModelRecord,
    TaggedRecord,
    record_model,
    record_tagged,
    restore_tagged,
)
from densefit.tabular.background import check_background
from densefit.tabular.blend import COMPONENT_NAMES, Blend
from densefit.tabular.ensemble import Ensemble, OutOfFoldScores
from densefit.tabular.pipeline import TablePipeline
from densefit.tabular.quantiles import QuantileModel, ResidualTable
from densefit.training.state import History


@dataclass(frozen=True)
class MemberRecord:
    model: ModelRecord
    parameters: Parameters


@dataclass(frozen=True)
class BlendRecord:
    weights: Array
    constant: Array
    linear: MemberRecord | None


@dataclass(frozen=True)
class QuantileRecord:
    table: ResidualTable
    scale_models: list[MemberRecord]


@dataclass(frozen=True)
class PipelineRecord:
    schema: Schema
    features: list[TaggedRecord]
    members: list[MemberRecord]
    classes: LabelsRecord | None
    standardization: Standardization | None
    histories: list[History]
    out_of_fold: OutOfFoldScores
    is_complete: bool
    blend: BlendRecord | None = None
    distillation_loss: float | None = None
    quantiles: QuantileRecord | None = None
    background: Array | None = None
    importances: Array | None = None
    training_row_count: int | None = None


def record_pipeline(pipeline: TablePipeline) -> PipelineRecord:
    encoder, ensemble, transform = pipeline.encoder, pipeline.ensemble, pipeline.target_transform
    assert isinstance(encoder, FeatureEncoder)
    assert ensemble.out_of_fold is not None
    classes = transform.get_classes()
    return PipelineRecord(
        pipeline.schema,
        list(map(record_tagged, encoder.features)),
        list(map(_record_member, ensemble.models)),
        None if classes is None else record_labels(classes),
        transform if isinstance(transform, Standardization) else None,
        ensemble.histories,
        ensemble.out_of_fold,
        bool(ensemble.is_complete),
        None if ensemble.blend is None else _record_blend(ensemble.blend),
        ensemble.distillation_loss,
        None if ensemble.quantiles is None else _record_quantiles(ensemble.quantiles),
        background=pipeline.background,
        importances=pipeline.importances,
        training_row_count=ensemble.training_row_count,
    )


def restore_pipeline(contents: Contents) -> TablePipeline:
    if contents.checkpoint is not None:
        raise ValueError(
            "it is the checkpoint of an unfinished fit, and has no model. Resume that fit"
        )
    record = contents.convert_record(PipelineRecord)
    record.schema.check()
    features = [restore_tagged(own, "a feature", FEATURE_TYPES) for own in record.features]
    encoder = FeatureEncoder(features)
    encoder.check(record.schema)
    transform, output_count = _restore_transform(record)
    if (record.classes is not None) != (contents.kind == "TabularClassifier"):
        raise ValueError("it must have classes if it is a classifier, and only then")
    check_count("the number of members", len(record.members))
    output = get_default_output(resolve_loss(transform.family.network_loss), output_count)
    expected = encoder.width, output_count, output
    models = [_restore_member(member, expected) for member in record.members]
    blend = None if record.blend is None else _restore_blend(record.blend, expected)
    quantiles = None
    if isinstance(transform, Standardization):
        quantiles = _restore_quantiles(record, transform, encoder.width)
    ensemble = Ensemble(
        models,
        record.histories,
        record.out_of_fold,
        record.is_complete,
        blend,
        quantiles,
        distillation_loss=record.distillation_loss,
        training_row_count=record.training_row_count,
    )
    if record.background is not None:
        check_background(record.schema, record.background)
    if record.importances is not None:
        check_floats("the importances", record.importances, (len(record.schema.columns),))
    return TablePipeline(
        record.schema, encoder, ensemble, transform, record.background, record.importances
    )


def _record_member(model: Model) -> MemberRecord:
    parameters = model.copy_parameters()
    model.architecture.check_parameters("the weights", parameters)
    return MemberRecord(record_model(model), parameters)


def _restore_member(record: MemberRecord, expected: tuple[int, int, str]) -> Model:
    architecture = record.model.build_architecture(FunctionResolver())
    actual = architecture.sizes[0], architecture.sizes[-1], architecture.activations[-1].name
    if actual != expected or architecture.dtype != np.float32:
        raise ValueError(
            f"each member must be float32, with inputs, outputs and output activation {expected}; "
            f"got {architecture.dtype} and {actual}"
        )
    architecture.check_parameters("a member's parameters", record.parameters)
    architecture.check_signs("a member's parameters", record.parameters)
    model = record.model.create_model(architecture)
    model.set_parameters(record.parameters)
    return model


def _record_blend(blend: Blend) -> BlendRecord:
    linear = None if blend.linear is None else _record_member(blend.linear)
    return BlendRecord(blend.weights, blend.constant, linear)


def _restore_blend(record: BlendRecord, expected: tuple[int, int, str]) -> Blend:
    weights, output_count = record.weights, expected[1]
    check_floats("the blend's weights", weights, (len(COMPONENT_NAMES), output_count))
    check_floats("the blend's constant", record.constant, (output_count,))
    if weights.min() < 0 or not weights.any(axis=0).all():
        raise ValueError(f"the blend's weights must be at least 0, and not all 0; got {weights}")
    if weights[1].any() != (record.linear is not None):
        raise ValueError("the blend must have a linear member if it has weight, and only then")
    linear = None if record.linear is None else _restore_member(record.linear, expected)
    return Blend(weights, record.constant, linear)


def _record_quantiles(model: QuantileModel) -> QuantileRecord:
    return QuantileRecord(model.table, list(map(_record_member, model.scale_models)))


def _restore_quantiles(
    record: PipelineRecord, transform: Standardization, input_width: int
) -> QuantileModel:
    saved, scores, count = record.quantiles, record.out_of_fold, transform.centre.size
    if saved is None:
        if (errors := scores.errors) is None:
            raise ValueError("a regressor must have quantiles or held-out errors")
        check_floats("the held-out errors", errors, (max(1, errors.size // count), count))
        with np.errstate(all="ignore"):  # the check below rejects what is not finite
            table = ResidualTable.from_absolute_errors(errors / transform.scale, scores.row_count)
        saved = QuantileRecord(table, [])
    saved.table.check(count)
    expected = input_width, count, "exp"
    return QuantileModel(
        saved.table, [_restore_member(own, expected) for own in saved.scale_models]
    )


def _restore_transform(record: PipelineRecord) -> tuple[ClassProbabilities | Standardization, int]:
    """Also return the number of the networks' outputs."""
    standardization = record.standardization
    if record.classes is not None and standardization is None:
        classes = restore_labels(record.classes)
        return ClassProbabilities(classes), check_count("the number of classes", len(classes), 2)
    if record.classes is not None or standardization is None:
        raise ValueError("it must have either classes or a standardization")
    standardization.check()
    return standardization, standardization.centre.size
