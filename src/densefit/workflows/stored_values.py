"""Which training values a model holds beside its weights, for `densefit inspect`."""

from dataclasses import dataclass
from typing import Self

from densefit.formatting import format_names
from densefit.preprocessing.encoder import FeatureEncoder
from densefit.preprocessing.linear_score import LinearScore
from densefit.preprocessing.ngram_counts import NgramCounts
from densefit.preprocessing.rank import Rank
from densefit.preprocessing.target_encoding import TargetEncoding
from densefit.tabular.pipeline import TablePipeline


@dataclass(frozen=True)
class StoredValues:
    """Each dict has a count for each column that has any."""

    levels: dict[str, int]
    quantiles: dict[str, int]  # the minimum and the maximum among them
    ngrams: dict[str, int]
    has_level_statistics: bool  # of the target

    @classmethod
    def from_pipeline(cls, pipeline: TablePipeline) -> Self:
        columns, encoder, ngrams = pipeline.schema.columns, pipeline.encoder, {}
        if not isinstance(encoder, FeatureEncoder):
            return cls({}, {}, {}, False)
        quantiles = {
            own.name: len({own.minimum, own.maximum})
            for own in columns
            if own.kind != "category" and not own.was_empty
        }
        for feature in encoder.features:
            names = (columns[index].name for index in feature.column_indices)
            if isinstance(feature, Rank):
                quantiles |= zip(names, map(len, feature.knots), strict=True)
            elif isinstance(feature, NgramCounts):
                ngrams = dict(zip(names, map(len, feature.idfs), strict=True))
        levels = {own.name: len(own.levels) for own in columns if own.levels}
        has_statistics = any(
            isinstance(own, TargetEncoding | LinearScore) for own in encoder.features
        )
        return cls(levels, quantiles, ngrams, has_statistics)

    def list_lines(self) -> list[str]:
        titles = "levels of", "values (extremes and quantiles) of", "character n-grams of"
        lines = [
            f"{title} {format_names([f'{name} ({count:,})' for name, count in counts.items()])}"
            for title, counts in zip(
                titles, (self.levels, self.quantiles, self.ngrams), strict=True
            )
            if counts
        ]
        if self.has_level_statistics:
            lines.append(
                "shrunken statistics of the target, by level" + " or n-gram" * bool(self.ngrams)
            )
        return lines or ["no training value beside the weights and any classes"]
