"""The lists behind `Network.weights`, `coefs_` and their biases."""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from numpy.typing import ArrayLike

from densefit.arrays import Array
from densefit.backends.model import Model
from densefit.data.arrays import as_floats


class ParameterList(list[Array]):
    """Views of one parameter of each dense layer. Assigning to an entry writes into the model."""

    def __init__(self, model: Model, role: str) -> None:
        """`role` is "weights" or "biases"."""
        architecture, views = model.architecture, model.storage.parameters
        self._names = architecture.weight_names if role == "weights" else architecture.bias_names
        self._model, self._role = model, role
        super().__init__(views[name] for name in self._names)

    def assign(self, arrays: Iterable[ArrayLike], indices: Sequence[int] | None = None) -> None:
        """Check all the arrays, and only then write them."""
        arrays, indices = list(arrays), range(len(self)) if indices is None else indices
        if len(arrays) != len(indices):
            raise ValueError(f"{self._role} must have {len(indices)} arrays; got {len(arrays)}")
        checked = {}
        for index, values in zip(indices, arrays, strict=True):
            name, view = f"{self._role}[{index}]", self[index]
            array = as_floats(name, values, view.dtype).copy()  # it may be a view of this model
            if array.shape != view.shape:
                raise ValueError(f"{name} must have shape {view.shape}; got {array.shape}")
            checked[self._names[index]] = array
        self._model.set_parameters(checked)

    def copy(self) -> list[Array]:
        """Return copies of the arrays, all from one step, which later training does not change."""
        parameters = self._model.copy_parameters()
        return [parameters[name] for name in self._names]

    __copy__ = copy

    def __setitem__(self, index: Any, values: Any) -> None:
        indices = range(len(self))[index]
        if isinstance(indices, range):
            self.assign(values, indices)
        else:
            self.assign([values], [indices])

    def __reduce__(self) -> tuple[type, tuple[list[Array]]]:
        return list, (list(self),)

    def _reject_resize(self, *args: Any) -> NoReturn:
        raise TypeError(f"{self._role} has one array for each layer; make a new Network instead")

    append = extend = insert = pop = remove = clear = reverse = __delitem__ = _reject_resize
