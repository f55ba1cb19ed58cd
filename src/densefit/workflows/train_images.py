"""All that `densefit train` does with images: one `Network`, scored on the test images."""

from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from densefit.arrays import Array
from densefit.data.schema import Schema
from densefit.network import Network
from densefit.reading.idx import LabelledImages, read_idx_folder
from densefit.reading.schema import Column, TrainingFile
from densefit.report.evaluation import Evaluation, ScoredRows, create_evaluation
from densefit.report.importance import RowReservoir
from densefit.scores import Predictions, TrainingSummary
from densefit.serialization.savable import set_summary
from densefit.tabular.adapters import get_pipeline
from densefit.tabular.pipeline import TablePipeline
from densefit.workflows.run_directory import RunDirectory


@dataclass(frozen=True)
class Images:
    training: LabelledImages
    test: LabelledImages
    max_pixel: int  # the value in the files of a pixel that is 1 here

    @classmethod
    def read_directory(cls, directory: Path) -> Images:
        return cls(*read_idx_folder(directory), 255)

    @classmethod
    def load_digits(cls) -> Images:
        """scikit-learn's bundled 8×8 digits. The test images are always the same quarter."""
        from sklearn.datasets import load_digits
        from sklearn.model_selection import train_test_split

        values, labels = load_digits(return_X_y=True)
        pixels = (values / values.max()).astype(np.float32)
        parts = train_test_split(np.arange(len(labels)), stratify=labels, random_state=0)
        training, test = (LabelledImages(pixels[rows], labels[rows]) for rows in parts)
        return cls(training, test, int(values.max()))

    def find_classes(self) -> Array:
        classes = np.unique(self.training.labels)
        if len(classes) < 2:
            raise ValueError(f"training needs two or more classes; every label is {classes[0]}")
        if len(unseen := np.setdiff1d(self.test.labels, classes)):
            raise ValueError(f"a test image has the label {unseen[0]}, and no training image does")
        return classes


class ImageResult(NamedTuple):
    network: Network  # it takes pixels as the files have them
    evaluation: Evaluation
    diagnostics: list[str]
    is_complete: bool
    seconds: float
    model_path: Path | None


def train_images(
    images: Images,
    directory: RunDirectory,
    hidden_sizes: tuple[int, ...],
    network_arguments: dict[str, Any],
    train_arguments: dict[str, Any],
) -> ImageResult:
    """The dictionaries hold keywords of `Network` and of its `train`."""
    classes, training, start_time = images.find_classes(), images.training, perf_counter()
    network = Network([training.pixels.shape[1], *hidden_sizes, len(classes)], **network_arguments)

    def get_partial_model() -> Network | None:
        return _adapt_to_files(network, images, classes) if network.counters.step_count else None

    with directory.start_run(get_partial_model):
        targets, checkpoint = training.one_hot(classes), directory.get_path("first-fit")
        history = network.train(training.pixels, targets, checkpoint=checkpoint, **train_arguments)
        seconds, model = perf_counter() - start_time, _adapt_to_files(network, images, classes)
        pipeline = get_pipeline(model)
        pipeline.ensemble.histories.append(history)
        evaluation = _evaluate_network(network, pipeline, images, classes)
        set_summary(model, TrainingSummary(len(training.labels), evaluation.get_score_table()))
        is_complete = not history.timed_out
        model_path = directory.save_model(model, is_complete)
    return ImageResult(model, evaluation, directory.diagnostics, is_complete, seconds, model_path)


def _evaluate_network(
    network: Network, pipeline: TablePipeline, images: Images, classes: Array
) -> Evaluation:
    """`network` takes scaled pixels, and `pipeline` takes them as the files have them."""
    y_true, y_train = (classes.searchsorted(own.labels) for own in (images.test, images.training))
    probabilities = pipeline.target_transform.combine([network.predict(images.test.pixels)])
    sample = RowReservoir(network.sizes[0])
    sample.add_rows(images.test.pixels.T * images.max_pixel, y_true)
    predictions = Predictions(("label",), pipeline.class_names, y_true, probabilities)
    facts = [("Images", f"{len(y_train):,}"), ("Network", "-".join(map(str, network.sizes)))]
    rows = ScoredRows(pipeline, predictions, sample)
    return create_evaluation(rows, "the test images", facts, (), y_train)


def _adapt_to_files(trained: Network, images: Images, classes: Array) -> Network:
    """Return a copy with the scaling of the pixels in its weights, to be saved and exported."""
    network = deepcopy(trained)
    network.weights[0] = network.weights[0] / images.max_pixel
    names = [f"pixel_{index + 1}" for index in range(network.sizes[0])]
    file = TrainingFile(
        tuple(Column(name, "number") for name in names), (Column("label", "number"),), ()
    )
    columns = Schema.of_numbers(len(names), names).columns
    network.schema = Schema(columns, False, ("label",), tuple(map(str, classes)), file)
    set_summary(network, TrainingSummary(len(images.training.labels)))
    return network
