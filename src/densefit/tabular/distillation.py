"""One small network that imitates an ensemble, on given rows and on mixtures of them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.backends.interface import Dataset
from densefit.backends.model import Model
from densefit.data.schema import ColumnValues
from densefit.limits import get_thread_limit
from densefit.preprocessing.encoder import FeatureEncoder
from densefit.preprocessing.families import Deviance, RegressionFamily
from densefit.preprocessing.targets import Standardization
from densefit.tabular import presets
from densefit.tabular.ensemble import OutOfFoldScores
from densefit.tabular.members import MemberJob, train_member
from densefit.tabular.pipeline import TablePipeline
from densefit.training.state import Counters, History, TrainStateRecord

# The second network is tried if the first adds more than this fraction to the loss.
_LAYER_SIZES, _MAX_ADDED_LOSS = ((64, 64), (160, 160)), 0.08
_MIN_ROW_COUNT = 10
_MIXTURES_PER_ROW, _MIN_MIXTURE_COUNT, _MAX_MIXTURE_COUNT = 10, 40_000, 150_000
_MAX_INPUT_VALUE_COUNT = 1 << 26  # of the mixtures
_MAX_REPLACED_FRACTION = 0.25  # of a mixture's cells
_EPOCH_COUNT, _RATE_FACTOR = 20, 0.5
_MAX_VALIDATION_ROW_COUNT = 2000


def distill_pipeline(
    teacher: TablePipeline, values: ColumnValues, layer_sizes: tuple[int, ...] | None, seed: int
) -> TablePipeline:
    """The student has the teacher's schema, encoder and intervals."""
    encoder, transform, ensemble = teacher.encoder, teacher.target_transform, teacher.ensemble
    assert isinstance(encoder, FeatureEncoder)
    assert ensemble.out_of_fold is not None
    if (row_count := len(values[0])) < _MIN_ROW_COUNT:
        raise ValueError(f"distill needs at least {_MIN_ROW_COUNT} rows; got {row_count}")
    random = np.random.default_rng(seed)
    validation_count = min(row_count // 10, _MAX_VALIDATION_ROW_COUNT)
    validation, sources = np.split(random.permutation(row_count), [validation_count])
    count = np.clip(_MIXTURES_PER_ROW * row_count, _MIN_MIXTURE_COUNT, _MAX_MIXTURE_COUNT)
    count = min(count, _MAX_INPUT_VALUE_COUNT // encoder.width)
    mixtures = _mix_rows(values, sources, count, random)
    values = [np.concatenate(pair) for pair in zip(values, mixtures, strict=True)]
    inputs, predictions = (
        encoder.transform(values, ensemble.models[0].n_jobs),
        teacher.predict(values),
    )
    adjust_scores: Callable[[OutOfFoldScores, Array, Array], OutOfFoldScores]
    if isinstance(transform, Standardization):
        targets = transform.encode(predictions)
        adjust_scores = partial(_adjust_regression_scores, transform.family)
    else:
        targets, adjust_scores = predictions.astype(np.float32), _adjust_classification_scores
    dataset, rows = Dataset(inputs, targets), (np.r_[sources, row_count : len(inputs)], validation)
    for sizes in _LAYER_SIZES if layer_sizes is None else [layer_sizes]:
        model, history = _train_student(teacher, sizes, dataset, rows, random)
        outputs = transform.combine([model.predict(inputs[validation])])
        scores = adjust_scores(ensemble.out_of_fold, predictions[validation], outputs)
        added_loss = scores.loss - ensemble.out_of_fold.loss
        if added_loss <= _MAX_ADDED_LOSS * ensemble.out_of_fold.loss:
            break
    student = replace(
        ensemble,
        models=[model],
        histories=[history],
        out_of_fold=scores,
        blend=None,
        predictions=None,
        distillation_loss=added_loss + (ensemble.distillation_loss or 0),
    )
    return replace(teacher, ensemble=student)


def _train_student(
    teacher: TablePipeline,
    layer_sizes: tuple[int, ...],
    dataset: Dataset,
    rows: tuple[Array, Array],
    random: np.random.Generator,
) -> tuple[Model, History]:
    """`rows` are those for training, and those for validation."""
    (training, validation), member = rows, teacher.ensemble.models[0]
    encoder: Any = teacher.encoder
    family = teacher.target_transform.family  # type: ignore[attr-defined]
    architecture = presets.resize_architecture(member.architecture, layer_sizes)
    preset = replace(presets.PRESETS["fast"], dropout=0, rate_factor=_RATE_FACTOR)
    config = presets.build_member_config(preset, architecture, len(training))
    bias = family.compute_logits(dataset.targets.mean(axis=0))
    parameters = presets.draw_initial_parameters(architecture, encoder, bias, random)
    job = MemberJob(
        architecture,
        replace(config, epoch_count=_EPOCH_COUNT),
        presets.build_final_epoch_policy(),
        TrainStateRecord(parameters, [], Counters(int(random.integers(2**32)))),
        partial(np.empty, (len(dataset), 0)),
        training,
        (validation[::2], validation[1::2]),
        member.device,
        thread_count=get_thread_limit(member.n_jobs),
    )
    result = train_member(job, dataset, lambda: False)
    assert result is not None
    model = Model(architecture, member.device, member.n_jobs)
    model.set_parameters(result.parameters)
    return model, result.history


def _mix_rows(
    values: ColumnValues, row_indices: Array, count: int, random: np.random.Generator
) -> list[Array]:
    """Each mixture is one row, with some of its cells from another."""
    first, second = random.choice(row_indices, (2, count))
    fractions = random.uniform(0, _MAX_REPLACED_FRACTION, count)
    return [own[np.where(random.random(count) < fractions, second, first)] for own in values]


def _adjust_classification_scores(
    scores: OutOfFoldScores, teacher: Array, student: Array
) -> OutOfFoldScores:
    """Add the changes that are expected if the teacher's probabilities are the true ones."""
    tiny, rows = np.finfo(np.float32).tiny, np.arange(len(teacher))
    divergence = (teacher * np.log((teacher + tiny) / (student + tiny))).sum(axis=1).mean()
    lost_accuracy = (teacher.max(axis=1) - teacher[rows, student.argmax(axis=1)]).mean()
    score = max(scores.score - float(lost_accuracy), 0)
    return replace(scores, loss=scores.loss + float(divergence), score=score)


def _adjust_regression_scores(
    family: RegressionFamily, scores: OutOfFoldScores, teacher: Array, student: Array
) -> OutOfFoldScores:
    """Add the student's errors, as if they were independent of the teacher's."""
    added = float(family.compute_metric(teacher, student, None).mean())
    is_squared = isinstance(family, Deviance)  # a deviance is like a variance, not like an error
    loss = scores.loss + added if is_squared else float(np.hypot(scores.loss, added))
    ratio = (loss / scores.loss if scores.loss else 1) ** (1 if is_squared else 2)
    return replace(scores, loss=loss, score=1 - (1 - scores.score) * ratio)
