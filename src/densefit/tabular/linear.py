"""A generalized linear model whose ridge penalties are learned, one for each coefficient.

Each coefficient is zero or Gaussian under a spike-and-slab prior, whose sparsity and variance are
inferred by empirical Bayes. So the fit resembles ridge regression where many inputs matter and
subset selection where few do, and needs no cross-validation. The posterior mean is approximated by
iteratively reweighted ridge regression.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from densefit.arrays import Array
from densefit.preprocessing.families import Family

_TOLERANCE = 0.03  # of the root mean square of a step's change in the logits
_INITIAL_VARIANCE, _MIN_VARIANCE, _MIN_NOISE = 1.0, 1e-10, 1e-5
_SLAB_VARIANCES = np.logspace(-2.5, 1, 8)[:, None]
_INCLUSION_RATES = np.array([1, 0.5, 0.2, 0.05, 0.01, 0.002])[:, None, None]
_LOG_HYPERPRIOR = np.log(np.outer([20, 1, 1, 1, 1, 1], [1, 2, 8, 16, 16, 16, 8, 8]))


class LinearFit(NamedTuple):
    weights: Array  # (inputs, outputs)
    biases: Array


def fit_linear_model(
    inputs: Array, targets: Array, row_weights: Array, family: Family
) -> LinearFit:
    """Take Newton steps for one output at a time, starting from the best constant."""
    biases = family.compute_logits(family.fit_constant(targets, row_weights))
    weights, logits = np.zeros((inputs.shape[1], len(biases))), np.tile(biases, (len(inputs), 1))
    priors = {
        index: _Prior(len(weights), family.has_dispersion)
        for index in range(family.count_fixed_logits(len(biases)), len(biases))
    }
    step_count, update_count = _count_steps(family)
    for _ in range(step_count):
        largest_change = 0.0
        for index, prior in priors.items():
            gradient, curvature = family.differentiate(logits, targets, index)
            precisions, start = row_weights * curvature, logits[:, index].copy()
            problem = _LeastSquares.build(inputs, start - gradient / curvature, precisions)
            solution = prior.solve(problem, update_count)
            bias = problem.means[-1] - problem.means[:-1] @ solution
            change, direction = inputs @ solution + bias - start, solution - weights[:, index]
            # Backtrack while the objective rises at the end of the step more steeply than it
            # falls at the start, which for a quadratic objective is an increase.
            initial_slope = row_weights * gradient @ change
            initial_slope += prior.differentiate(weights[:, index]) @ direction
            for step in 0.5 ** np.arange(12):
                logits[:, index] = start + step * change
                if family.is_quadratic:
                    break
                slope = row_weights * family.differentiate(logits, targets, index)[0] @ change
                slope += prior.differentiate(weights[:, index] + step * direction) @ direction
                if slope <= 0.5 * abs(initial_slope):
                    break
            weights[:, index] += step * direction
            biases[index] += step * (bias - biases[index])
            largest_change = max(largest_change, np.average(change**2, weights=precisions) ** 0.5)
        if largest_change < _TOLERANCE:
            break
    return LinearFit(weights, biases)


def estimate_operation_count(
    row_count: int, width: int, output_count: int, family: Family
) -> float:
    """Of `fit_linear_model`. Elementwise steps count by the time that they take."""
    step_count, update_count = _count_steps(family)
    rank = min(row_count, width)
    per_row = width * (rank + 100) + 300 * output_count
    per_step = row_count * per_row + update_count * 3 * rank**2 * width
    return step_count * (output_count - family.count_fixed_logits(output_count)) * per_step


def _count_steps(family: Family) -> tuple[int, int]:
    """Return the most Newton steps, and the updates of the prior in each."""
    return (1, 15) if family.is_quadratic else (8, 2)


class _LeastSquares(NamedTuple):
    """A weighted and centred problem, with no more rows than columns."""

    inputs: Array
    responses: Array
    means: Array  # of the inputs, and then of the responses
    row_count: int  # before compression

    @classmethod
    def build(cls, inputs: Array, responses: Array, precisions: Array) -> _LeastSquares:
        matrix = np.column_stack([inputs, responses])
        means = precisions @ matrix / precisions.sum()
        matrix -= means
        matrix *= np.sqrt(precisions)[:, None]
        if len(matrix) > matrix.shape[1]:  # this factor has the same sums of squares
            gram = matrix.T @ matrix
            gram[np.diag_indices_from(gram)] += 1e-10 * gram.diagonal() + 1e-12
            matrix = cholesky(gram, check_finite=False)
        return cls(matrix[:, :-1], matrix[:, -1], means, len(inputs))


class _Prior:
    """One output's Gaussian prior on each coefficient, and the variance of its noise."""

    def __init__(self, width: int, has_dispersion: bool) -> None:
        self._variances = np.full(width, _INITIAL_VARIANCE / width**0.5)
        self._noise: float | None = None if has_dispersion else 1.0
        self._has_dispersion, self._penalties = has_dispersion, np.zeros(width)

    def differentiate(self, coefficients: Array) -> Array:
        """Return the gradient of the latest solution's penalty."""
        return self._penalties * coefficients

    def solve(self, problem: _LeastSquares, update_count: int) -> Array:
        """Alternate between the ridge solution and the variances that it implies."""
        if self._noise is None:
            self._noise = 0.3 * float(problem.responses @ problem.responses) / problem.row_count
        for _ in range(update_count):
            self._penalties = max(self._noise, _MIN_NOISE) / self._variances
            solution, leverages = _solve_ridge(problem, 1 / self._penalties)
            estimates = solution / leverages
            errors = self._variances * (1 - leverages) / leverages
            # The geometric mean damps the oscillation between correlated inputs.
            self._variances = np.sqrt(self._variances * _infer_variances(estimates, errors))
            if self._has_dispersion:
                residuals = problem.responses - problem.inputs @ solution
                freedom = max(problem.row_count - 1 - leverages.sum(), 0.5)
                self._noise = float(residuals @ residuals / freedom)
        return solution


def _solve_ridge(problem: _LeastSquares, variances: Array) -> tuple[Array, Array]:
    """Also return how far the data, and not the prior, determine each coefficient: 0 to 1."""
    spreads = np.sqrt(variances)
    scaled = problem.inputs * spreads
    kernel = scaled @ scaled.T
    kernel[np.diag_indices_from(kernel)] += 1 + 1e-12 * kernel.diagonal()
    factor = cholesky(kernel, lower=True, check_finite=False)
    whitened = solve_triangular(
        factor, np.column_stack([scaled, problem.responses]), lower=True, check_finite=False
    )
    inputs, responses = whitened[:, :-1], whitened[:, -1]
    leverages = np.einsum("ij,ij->j", inputs, inputs)
    return spreads * (responses @ inputs), np.clip(leverages, 1e-30, 1 - 1e-12)


def _infer_variances(estimates: Array, errors: Array) -> Array:
    """Return the Gaussian priors that shrink these estimates as the spike-and-slab prior does.

    `errors` are the estimates' variances. The prior's two parameters are integrated out on a grid.
    """
    kept = _SLAB_VARIANCES / (_SLAB_VARIANCES + errors)
    log_ratios = 0.5 * (estimates**2 / errors * kept - np.log1p(_SLAB_VARIANCES / errors))
    offsets = np.maximum(log_ratios, 0)
    slab = _INCLUSION_RATES * np.exp(log_ratios - offsets)
    total = slab + (1 - _INCLUSION_RATES) * np.exp(-offsets)
    evidence = np.log(total).sum(axis=2) + offsets.sum(axis=1) + _LOG_HYPERPRIOR
    posterior = np.exp(evidence - evidence.max())
    factors = np.einsum("rs,rsj,sj->j", posterior / posterior.sum(), slab / total, kept)
    return np.asarray(np.maximum(errors * factors / np.maximum(1 - factors, 1e-15), _MIN_VARIANCE))
