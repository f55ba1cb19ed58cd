"""The array type, and array helpers that every layer shares."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

SCAN_BLOCK_SIZE = 1 << 17  # values scanned at a time, so that no large temporary is allocated


def find_non_finite(array: Array) -> tuple[int, ...] | None:
    """Return the index of the first NaN or infinity in a contiguous array, or None."""
    flat = array.reshape(-1)
    for start in range(0, flat.size, SCAN_BLOCK_SIZE):
        is_finite = np.isfinite(flat[start : start + SCAN_BLOCK_SIZE])
        if not is_finite[first := is_finite.argmin()]:
            return tuple(map(int, np.unravel_index(start + first, array.shape)))
    return None


def unwrap_tensor(values: Any) -> Any:
    """Return a PyTorch tensor or a DLPack array as a NumPy array, and anything else unchanged."""
    if type(values) is np.ndarray or not hasattr(type(values), "__dlpack__"):
        return values
    if (torch := sys.modules.get("torch")) and isinstance(values, torch.Tensor):
        is_narrow = values.is_floating_point() and values.element_size() < 4  # NumPy lacks some
        return (values.float() if is_narrow else values).to_dense().numpy(force=True)
    if hasattr(values, "__array__") and not hasattr(values, "__cuda_array_interface__"):
        return values  # NumPy converts it, also with the types and layouts that DLPack lacks
    return np.from_dlpack(values, device="cpu")
