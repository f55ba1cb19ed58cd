"""`TabularRegressor`."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import check_array

from densefit.arrays import Array
from densefit.checks import check_choice
from densefit.data.table_view import TableView
from densefit.data.targets import read_numeric_targets
from densefit.data.training_rows import TrainingRows
from densefit.distributed.sources import accept_partitioned, is_partitioned
from densefit.estimators.sklearn_compat import StrOptions, read_sample_weight
from densefit.estimators.tabular.base import BaseTabular
from densefit.metrics import compute_r2
from densefit.ops.losses import DEVIANCE_LOSSES, Loss, resolve_loss
from densefit.preprocessing.families import REGRESSION_LOSSES
from densefit.preprocessing.targets import Standardization
from densefit.tabular.planning import TabularTask


@dataclass(kw_only=True, eq=False, repr=False)
class TabularRegressor(RegressorMixin, BaseTabular):  # type: ignore[misc]
    """An ensemble of networks that predicts one or several numbers from a table's rows.

    Args:
        preset, hidden_layer_sizes, n_members, rate_factor, dropout_factor, epochs_factor,
            categorical, text, cv, monotonic_cst, random_state, time_limit, n_jobs, device,
            verbose, warm_start: As for `TabularClassifier`.
        loss: "squared_error"; "absolute_error", to predict the median; or "poisson", "gamma",
            "tweedie" or `tweedie(power)`, for counts, prices and costs.
    """

    loss: str | Loss = "squared_error"

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseTabular._parameter_constraints,
        "loss": [StrOptions(set(REGRESSION_LOSSES)), Loss],
    }

    @accept_partitioned
    def predict(self, X: Any) -> Array:
        """Return predictions with shape (rows,) or (rows, targets), as y had.

        Args:
            X: A table with the columns of training, `OnDisk` data, or a Dask collection.
        """
        outputs, transform = self._predict_outputs(X), self.ensemble_.target_transform
        return outputs[:, 0] if transform.is_vector else outputs  # type: ignore[attr-defined]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """Return lower and upper bounds, each shaped like `predict`'s result.

        Args:
            X: As for `predict`.
            coverage: The probability that a target lies between its bounds.
        """
        levels = self._get_pipeline().get_interval_levels(coverage)
        if is_partitioned(X):  # whose lazy result may be a frame, which has no third axis
            lower, upper = (self._predict_quantiles(X, levels=[own], index=0) for own in levels)
            return lower, upper
        bounds = self._predict_quantiles(X, levels=levels)
        return bounds[..., 0], bounds[..., 1]

    def predict_quantiles(self, X: Any, quantiles: ArrayLike) -> Array:
        """Return each row's quantiles of the target, which never cross.

        Args:
            X: As for `predict`.
            quantiles: Levels between 0 and 1, such as [0.1, 0.5, 0.9].

        Returns:
            The shape of `predict`'s result, with a last axis for the quantiles.
        """
        return self._predict_quantiles(X, levels=quantiles)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², averaged over the targets.

        Args:
            X: As for `predict`.
            y: The true targets.
            sample_weight: Each row's weight.
        """
        X, y, sample_weight, _ = self._create_task_reader().extract_columns(X, y, sample_weight)
        y = np.transpose(y.get_columns()) if isinstance(y, TableView) else y
        y_true = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        y_true, y_pred = np.c_[y_true], np.c_[np.asarray(self.predict(X))]
        if y_true.shape != y_pred.shape:
            raise ValueError(f"y must have shape {y_pred.shape}; got shape {y_true.shape}")
        scores = compute_r2(y_true, y_pred, read_sample_weight(sample_weight, y_true))
        return float(scores.mean()) if len(y_true) > 1 else np.nan

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = getattr(self.loss, "name", self.loss) in DEVIANCE_LOSSES
        return tags

    @accept_partitioned
    def _predict_quantiles(
        self, X: Any, *, levels: ArrayLike, index: int | slice = np.s_[:]
    ) -> Array:
        pipeline = self._get_pipeline()
        pipeline.ensemble.set_device(self.device, self.n_jobs)
        values = pipeline.predict_quantiles(pipeline.read(X, type(self).__name__), levels)
        is_vector = pipeline.target_transform.is_vector  # type: ignore[attr-defined]
        return values[:, 0, index] if is_vector else values[..., index]

    def _build_task(self, y: Any, rows: TrainingRows) -> TabularTask:
        targets, is_vector = read_numeric_targets(y, len(rows))
        loss = resolve_loss(self.loss)
        check_choice("loss", loss.name, REGRESSION_LOSSES)
        # A row without weight, such as a policy without exposure, may have any target.
        checked = np.where(rows.weights[:, None] > 0, targets, 1)
        loss.check_targets("y", checked[:, 0] if is_vector else checked)
        rows = replace(rows, targets=targets).merge_duplicates()
        return TabularTask(rows, Standardization.fit(rows.targets, rows.weights, is_vector, loss))
