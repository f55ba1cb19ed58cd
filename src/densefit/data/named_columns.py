"""Targets and sample weights that are given as the names of a table's columns."""

from typing import Any, NamedTuple

from densefit.data.frames import unwrap_frame
from densefit.data.table_view import TableView


class FitData(NamedTuple):
    X: Any
    y: Any
    sample_weight: Any
    target_names: tuple[str, ...] = ()


def extract_named_columns(
    X: Any, y: Any, sample_weight: Any, allows_several_targets: bool
) -> FitData:
    """Replace each name by its column, and remove that column from X."""
    is_list = allows_several_targets and isinstance(y, list) and bool(y) and _are_names(X, y)
    target_names = tuple(y) if is_list else (y,) if isinstance(y, str) else ()
    weight_names = (sample_weight,) if isinstance(sample_weight, str) else ()
    if not (target_names or weight_names):
        return FitData(X, y, sample_weight)
    view = TableView.wrap(X)
    for parameter, names in (("y", target_names), ("sample_weight", weight_names)):
        for name in names:
            view.find_name(parameter, name)
    if target_names:
        y = view.select(target_names) if is_list else view.get_column(y)
    if weight_names:
        sample_weight = view.get_column(sample_weight)
    if not (inputs := [own for own in view.indices if own not in (*target_names, *weight_names)]):
        raise ValueError("X must have a column besides the target and the sample weights; got none")
    return FitData(view.select(inputs), y, sample_weight, target_names)


def _are_names(X: Any, values: list[Any]) -> bool:
    frame = unwrap_frame(X) if isinstance(values[0], str) else None
    return frame is not None and set(frame[1]).issuperset(values)
