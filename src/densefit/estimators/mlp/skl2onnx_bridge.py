"""Make skl2onnx convert our estimators wherever it would convert scikit-learn's."""

from collections.abc import Callable
from copy import copy
from typing import Any

from skl2onnx import update_registered_converter
from skl2onnx._parse import _parse_sklearn
from skl2onnx._supported_operators import sklearn_operator_name_map
from skl2onnx.common._registration import get_converter, get_shape_calculator
from sklearn.base import is_classifier


def create_parser(estimator: Any) -> Callable[..., Any] | None:
    """On the first use of a class, register it and have skl2onnx parse the estimator again."""
    if type(estimator) in sklearn_operator_name_map:
        return None

    def parse(scope: Any, inputs: Any) -> Any:
        _register_converter(estimator)
        # The operator that was declared for an unknown class must not claim the outputs.
        _, unknown = scope.operators.popitem()
        vars(unknown)["outputs"] = []
        return _parse_sklearn(scope, estimator, inputs)

    return parse


def _register_converter(estimator: Any) -> None:
    kind = "MLPClassifier" if is_classifier(estimator) else "MLPRegressor"
    sklearn_converter = get_converter(f"Sklearn{kind}")

    def convert(scope: Any, operator: Any, container: Any) -> None:
        sklearn_operator = copy(operator)
        sklearn_operator.raw_operator = operator.raw_operator.to_sklearn()
        sklearn_converter(scope, sklearn_operator, container)

    calculate_shapes = get_shape_calculator(f"Sklearn{kind}")
    options = sklearn_converter.get_allowed_options()
    update_registered_converter(
        type(estimator), f"Densefit{kind}", calculate_shapes, convert, options=options
    )
