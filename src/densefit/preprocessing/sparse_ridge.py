"""Cross-validated ridge regression on sparse columns, by conjugate gradients."""

from typing import Any, NamedTuple

import numpy as np

from densefit.arrays import Array

_PENALTIES = 30, 10, 3, 1, 0.3, 0.1, 0.03, 0.01  # times the mean squared norm of a row
_ITERATION_COUNT = 8  # for each penalty, starting from the solution for the previous one


class Design(NamedTuple):
    """The matrix [levels @ terms, covariates], whose first part is never formed."""

    levels: Any  # sparse indicators of each row's level in each column
    terms: Any  # sparse, with a row for each level
    covariates: Array  # they take part in the fit, but not in the scores


class RidgeFit(NamedTuple):
    coefficients: Array  # of the terms, fitted to all the rows
    intercepts: Array  # which centre the scores
    out_of_fold_scores: Array


def fit_ridge(design: Design, targets: Array, folds: Array, fold_weights: Array) -> RidgeFit:
    """Choose the penalty by the out-of-fold error, and solve for all folds and targets at once.

    Args:
        design: The inputs.
        targets: A column for each target.
        folds: Each row's fold.
        fold_weights: A column of row weights for each fold's model, and one for the final model.
    """
    (row_count, target_count), (levels, terms, covariates) = targets.shape, design
    weights = np.repeat(fold_weights, target_count, axis=1).astype(np.float32)
    shares = weights / np.maximum(weights.sum(0), np.finfo(np.float32).tiny)
    term_count, levels_t, terms_t = terms.shape[1], levels.T.tocsr(), terms.T.tocsr()

    def centre(values: Array) -> Array:
        values -= np.einsum("ij,ij->j", shares, values)
        return values

    def multiply(solution: Array) -> Array:
        return centre(levels @ (terms @ solution[:term_count]) + covariates @ solution[term_count:])

    def multiply_transposed(errors: Array) -> Array:
        weighted = weights * errors
        return np.concatenate([terms_t @ (levels_t @ weighted), covariates.T @ weighted])

    def select_folds(values: Array) -> Array:
        return np.asarray(values.reshape(row_count, -1, target_count)[np.arange(row_count), folds])

    errors = centre(np.tile(targets, fold_weights.shape[1]).astype(np.float32))
    solution = np.zeros((term_count + covariates.shape[1], errors.shape[1]), np.float32)
    squared_norm = (levels @ terms.multiply(terms).sum(1)).mean() + (covariates**2).sum(1).mean()
    best, lowest_loss = solution, np.inf
    for penalty in np.float32(squared_norm) * np.array(_PENALTIES, np.float32):
        direction = residual = multiply_transposed(errors) - penalty * solution
        size = np.einsum("ij,ij->j", residual, residual)
        for _ in range(_ITERATION_COUNT):
            change = multiply(direction)
            product = multiply_transposed(change) + penalty * direction
            step = size / (np.einsum("ij,ij->j", direction, product) + 1e-20)
            solution, residual = solution + step * direction, residual - step * product
            errors -= step * change
            previous_size, size = size, np.einsum("ij,ij->j", residual, residual)
            direction = residual + size / (previous_size + 1e-20) * direction
        loss = (fold_weights[:, -1:] * select_folds(errors) ** 2).sum()
        if loss >= lowest_loss:
            break
        best, lowest_loss = solution, loss
    scores = levels @ (terms @ best[:term_count])
    intercepts = -np.einsum("ij,ij->j", shares, scores)
    final = slice(-target_count, None)
    return RidgeFit(best[:term_count, final], intercepts[final], select_folds(scores + intercepts))
