"""The input of the ONNX and C writers: a model's graph, with its input and output metadata."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from densefit.arrays import Array
from densefit.ops.graph import Input, Node

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class InputColumn:
    """The metadata of one element of the input row.

    Attributes:
        name: The column's name.
        meaning: A description of the numeric value, for the ONNX input's documentation.
        levels: The categories of a text column. The input is a level's index, `len(levels)` for
            a missing value, or `len(levels) + 1` for an unseen level.
        is_ignored: Whether the output is independent of this column.
        spellings: The code of each other string that is a level, or a missing value.
        is_free_text: Whether the output also depends on the n-grams of its text.
    """

    name: str
    meaning: str = ""
    levels: Sequence[str] | None = None
    is_ignored: bool = False
    spellings: Mapping[str, int] = field(default_factory=dict)
    is_free_text: bool = False

    def __post_init__(self) -> None:
        check_unicode("each column's name", [self.name])

    @property
    def needs_text(self) -> bool:
        return self.levels is not None and not self.is_ignored

    def list_codes(self) -> dict[str, int]:
        """Return the code of each level, and of each other spelling."""
        levels = check_unicode(f"each level of {self.name!r}", self.levels or ())
        return {level: code for code, level in enumerate(levels)} | dict(self.spellings)


@dataclass(frozen=True)
class ModelGraph:
    """A model's computation on one row, with the metadata of its input and output.

    Attributes:
        input: The input row.
        output: The predictions, or a classifier's probabilities.
        columns: The metadata of each element of `input`, or empty if they are unnamed.
        by_name: Whether the caller passes named columns instead of one array.
        classes: The label of each probability, or None for a model that is not a classifier.
        multilabel: Whether to predict every label with a probability above 0.5, not the argmax.
        flat: Whether `predict` has shape (rows,) instead of (rows, 1).
        quantile_count: How many quantiles of each target in turn follow the predictions.
    """

    input: Input
    output: Node
    columns: Sequence[InputColumn] = ()
    by_name: bool = False
    classes: Array | None = None
    multilabel: bool = False
    flat: bool = False
    quantile_count: int = 0


def format_labels(labels: Array) -> list[str]:
    texts = (
        label.decode(errors="surrogateescape") if isinstance(label, bytes) else str(label)
        for label in labels
    )
    return check_unicode("each label", texts)


def check_unicode(description: str, texts: Iterable[str]) -> list[str]:
    """Return `texts` as a list, or raise if one has a lone surrogate, which UTF-8 cannot encode.

    Python's "surrogateescape" error handler produces them from undecodable bytes.
    """
    texts = list(texts)
    for text in filter(_SURROGATE.search, texts):
        raise ValueError(
            f"to be exported, {description} must be valid Unicode; got {text!r}. "
            "Read the data with the correct encoding, and train again"
        )
    return texts
