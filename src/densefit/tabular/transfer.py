"""A network's parameters, moved to the inputs of an updated encoder."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from densefit.arrays import Array
from densefit.backends.model import Model
from densefit.nn.architecture import Architecture
from densefit.nn.layers import Parameters
from densefit.ops.embedding import OUTPUT_COUNT
from densefit.preprocessing.encoder import FeatureEncoder


@dataclass(frozen=True)
class InputMapping:
    """An input that is new starts with weights of zero, so the network predicts as it did."""

    previous: FeatureEncoder
    current: FeatureEncoder

    @cached_property
    def _indices(self) -> tuple[Array, Array]:
        """Of the inputs that both encoders have: in the previous one, and in the current one."""
        previous, current = map(_index_inputs, (self.previous, self.current))
        shared = [key for key in current if key in previous]
        return np.array([previous[k] for k in shared], int), np.array(
            [current[k] for k in shared], int
        )

    def transfer_member(
        self, model: Model, architecture: Architecture, initial: Parameters, new_input_scale: float
    ) -> Parameters:
        """`initial` are random parameters of the new `architecture`, for its new inputs."""
        old, name = model.copy_parameters(), architecture.weight_names[0]
        new = old | {
            key: value.copy() for key, value in initial.items() if not key.startswith("dense")
        }
        new[name] = np.zeros_like(initial[name])
        (source, target), encoders = self._indices, (self.previous, self.current)
        old_width, new_width = (own.width - own.embedded_width for own in encoders)
        is_scaled = target < new_width
        new[name][target[is_scaled]] = old[name][source[is_scaled]]
        if new_width:
            new["scale.factors"] *= new_input_scale
        if is_scaled.any():
            new["scale.factors"][target[is_scaled]] = old["scale.factors"][source[is_scaled]]
        # A warm start keeps the ranked columns, unless there were none.
        if embedded_count := self.previous.embedded_width * OUTPUT_COUNT:
            new[name][new_width:] = old[name][old_width : old_width + embedded_count]
            new |= {key: value for key, value in old.items() if key.startswith("embedding")}
        return {key: new[key] for key in initial}

    def transfer_plain_model(self, model: Model) -> Model:
        """For a network without input layers."""
        (first, *others), parameters = model.architecture.dense_layers, model.copy_parameters()
        layers = replace(first, input_width=self.current.width), *others
        result = Model(replace(model.architecture, dense_layers=layers), model.device, model.n_jobs)
        (source, target), name = self._indices, model.architecture.weight_names[0]
        weights = np.zeros((self.current.width, first.output_width), np.float32)
        weights[target] = parameters[name][source]
        result.set_parameters(parameters | {name: weights})
        return result


def _index_inputs(encoder: FeatureEncoder) -> dict[Hashable, int]:
    """An input is identified by its feature, its columns, and its position among their inputs."""
    counts: Counter[Hashable] = Counter()
    indices: dict[Hashable, int] = {}
    for index, source in enumerate(encoder.list_input_sources()):
        indices[source, counts[source]] = index
        counts[source] += 1
    return indices
