"""An ensemble's linear member: when it is affordable, and its held-out predictions."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from densefit.arrays import Array
from densefit.backends.model import Model
from densefit.nn.architecture import build_architecture
from densefit.tabular.linear import LinearFit, estimate_operation_count, fit_linear_model
from densefit.tabular.members import MemberJob
from densefit.tabular.monotonic import fit_constrained_linear_model
from densefit.tabular.out_of_fold import HeldOutRows
from densefit.tabular.planning import FitPlan, TabularTask

# Unless the held-out rows clearly disagree, the linear member has all the weight up to the first
# count of examples, and none from the second.
_SCARCE_COUNTS = 40, 200
_MIN_SCALE = 0.1
_ROWS_PER_SHARED_INPUT = 200
_MAX_VALUE_COUNT = 1 << 24
_MAX_COST_FRACTION = 0.015  # of the networks' operations, for one fit, which runs more slowly
_SMALL_TABLE_ROW_COUNT, _SMALL_TABLE_BUDGET = 1000, 1e10
_MAX_LOSS_RATIO = 1.15  # to the networks


def choose_default_weight(targets: Array) -> float:
    """A classifier's examples are the rows outside its largest class."""
    count = len(targets) - (np.bincount(targets).max() if targets.ndim == 1 else 0)
    return float(np.interp(np.log(max(count, 1)), np.log(_SCARCE_COUNTS), (1, 0)))


class LinearMember:
    """It reads the inputs that the networks do not embed, as `job` has them in training."""

    def __init__(self, plan: FitPlan, task: TabularTask, job: MemberJob) -> None:
        self._plan, self._job, self._transform = plan, job, task.target_transform
        self._width = plan.encoder.width - plan.encoder.embedded_width
        self._targets, weights = plan.dataset.targets, plan.dataset.weights
        self._weights = np.ones(len(self._targets)) if weights is None else weights.astype(float)
        self.default_weight = choose_default_weight(self._targets) * (job.chunks is None)
        roles = task.rows.splitter.roles
        self._has_several_custom_folds = roles is not None and roles.shape[1] > 1
        self._fitted_rows = np.flatnonzero(task.rows.splitter.is_fitted_row)
        self._inputs = self._scales = np.empty(0)

    def predict_held_out(self, held_out: HeldOutRows, jobs: Sequence[MemberJob]) -> Array | None:
        """Return None if it would take too long, or is far worse than the networks."""
        if not self._is_affordable():
            return None
        self._inputs = np.array(np.asarray(self._plan.dataset.inputs)[:, : self._width], float)
        own_inputs = self._job.compute_own_inputs()[:, : self._width]
        own_width = own_inputs.shape[1]
        self._inputs[:, :own_width] = own_inputs
        self._scales = _compute_scales(self._inputs)
        self._inputs /= self._scales
        family, predictions = self._transform.family, np.empty(held_out.networks.shape)

        def is_far_worse(positions: Array | slice) -> bool:
            targets = self._targets[held_out.row_indices[positions]]
            own, networks = (
                held_out.weights[positions] @ family.score_rows(outputs[positions], targets)
                for outputs in (predictions, held_out.networks)
            )
            return bool((own > _MAX_LOSS_RATIO * networks).all())

        # Shared target encodings leak a little, in proportion to their number over the rows'.
        is_shared = len(self._inputs) >= _ROWS_PER_SHARED_INPUT * own_width
        is_shared &= not (own_width and self._has_several_custom_folds)
        splits: Iterable[tuple[Array, Array]] = (
            (own.training_rows, own.scored_rows) for own in jobs
        )
        if is_shared:
            splits = _merge_splits(jobs, 0.85 if self.default_weight else 0.7)
        for index, (training, validation) in enumerate(splits):
            if index and not is_shared:
                own_inputs = jobs[index].compute_own_inputs()[:, :own_width]
                self._inputs[:, :own_width] = own_inputs / self._scales[:own_width]
            fit, positions = self._fit(training), held_out.row_indices.searchsorted(validation)
            logits = self._inputs[validation] @ fit.weights + fit.biases
            predictions[positions] = self._transform.clip(family.compute_predictions(logits))
            if index == 0 and not self.default_weight and is_far_worse(positions):
                return None
        if self.default_weight < 1 and is_far_worse(slice(None)):
            self.default_weight = 0
        return predictions

    def fit_model(self, n_jobs: int | None) -> Model:
        """After `predict_held_out`, fit all the rows."""
        fit, loss = self._fit(self._fitted_rows), self._transform.family.network_loss
        sizes = self._plan.encoder.width, len(fit.biases)
        architecture = build_architecture(sizes, "identity", None, loss, "float32")
        model, weights = Model(architecture, self._job.device, n_jobs), np.zeros(sizes)
        weights[: self._width] = fit.weights / self._scales[:, None]
        (weight_name,), (bias_name,) = architecture.weight_names, architecture.bias_names
        model.set_parameters({weight_name: weights, bias_name: fit.biases})
        return model

    def _fit(self, rows: Array | slice) -> LinearFit:
        others = self._targets[rows], self._weights[rows], self._transform.family
        return fit_constrained_linear_model(
            lambda inputs: fit_linear_model(inputs, *others),
            self._inputs[rows],
            self._job.architecture.monotonicity,
        )

    def _is_affordable(self) -> bool:
        row_count, output_count = len(self._targets), self._job.architecture.sizes[-1]
        budget = _MAX_COST_FRACTION * sum(
            6 * job.architecture.weight_count * job.config.epoch_count * row_count
            for job in self._plan.jobs
        )
        if self.default_weight or row_count < _SMALL_TABLE_ROW_COUNT:
            budget = max(budget, _SMALL_TABLE_BUDGET)
        cost = estimate_operation_count(
            row_count, self._width, output_count, self._transform.family
        )
        return 0 < row_count * self._width <= _MAX_VALUE_COUNT and cost <= budget


def _compute_scales(inputs: Array) -> Array:
    """Indicators keep their scale, so that a rare level's coefficient is shrunk the most."""
    is_indicator = ((inputs == 0) | (inputs == 1)).all(axis=0)
    return np.where(is_indicator, 1, np.maximum(inputs.std(axis=0), _MIN_SCALE))


def _merge_splits(jobs: Sequence[MemberJob], min_fraction: float) -> Iterator[tuple[Array, Array]]:
    """Yield training and validation rows. Consecutive members share one split, to save fits.

    It trains on the rows that all of them train on: at least `min_fraction` of one member's.
    """
    training, validation = jobs[0].training_rows, jobs[0].scored_rows
    for job in jobs[1:]:
        own = job.scored_rows
        shared = training[np.isin(training, job.training_rows, kind="table")]
        if len(shared) >= min_fraction * len(job.training_rows):
            training, validation = shared, np.union1d(validation, own)
        else:
            yield training, validation
            training, validation = job.training_rows, own
    yield training, validation
