"""`Evaluation`: a model's scores, with what a report needs to draw them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from densefit.arrays import Array
from densefit.report.importance import RowReservoir
from densefit.scores import Predictions, ScoreTable, compute_scores
from densefit.tabular.pipeline import TablePipeline


class ScoredRows(NamedTuple):
    pipeline: TablePipeline
    predictions: Predictions
    sample: RowReservoir


@dataclass(frozen=True)
class Evaluation(ScoreTable):
    """A model's scores beside a baseline's. `print` and notebooks show them as a table.

    Attributes:
        split: Which rows were scored.
        rows: How many there were.
        baseline: What the baseline predicts.
        scores: For each target, its name as `target`, and the scores of the `model` and of the
            `baseline`: "rmse", "mae" and "r2", or "accuracy", "log_loss" and "auc". A score that
            the rows do not define is None. `classes` has each class's `recall`.
        diagnostics: Messages on what was assumed about the data, or may be wrong with it.
        facts: A title and a text for each line of the report's description of the data.
        scored_rows: The model, its predictions and a sample of the inputs, for `write_report`.
    """

    diagnostics: tuple[str, ...]
    facts: Sequence[tuple[str, str]] = field(repr=False)
    scored_rows: ScoredRows = field(repr=False, compare=False)

    def get_score_table(self) -> ScoreTable:
        """Return the scores alone, which hold no row of the data."""
        return ScoreTable(self.split, self.rows, self.baseline, self.scores)

    def _repr_html_(self) -> str:
        from densefit.report.rendering import render_template  # which imports Jinja

        return render_template("notebook.html", evaluation=self)


def create_evaluation(
    rows: ScoredRows,
    split: str,
    facts: Sequence[tuple[str, str]],
    diagnostics: Sequence[str],
    y_train: Array | None = None,
    training_weights: Array | None = None,
) -> Evaluation:
    table = compute_scores(rows.predictions, split, y_train, training_weights)
    return Evaluation(**vars(table), diagnostics=tuple(diagnostics), facts=facts, scored_rows=rows)
