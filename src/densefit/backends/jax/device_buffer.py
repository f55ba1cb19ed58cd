"""A buffer of parameters or moments that stays on the device between calls."""

import threading

import jax
import numpy as np

from densefit.arrays import Array
from densefit.backends.jax.programs import flatten_parameters, unflatten_parameters
from densefit.backends.storage import ParameterLayout
from densefit.nn.architecture import Architecture


class DeviceBuffer:
    """The device's copy of a host buffer. While the host's is current, edits to it are uploaded."""

    def __init__(self, architecture: Architecture, layout: ParameterLayout, host: Array) -> None:
        self._architecture, self._layout, self._host = architecture, layout, host
        self._device: jax.Array | None = None
        # The host's contents when the two were last equal; None while the device is ahead.
        self._synchronized: Array | None = host[:0]
        self._lock = threading.Lock()

    def get_array(self) -> jax.Array:
        with self._lock:
            if self._synchronized is not None and not np.array_equal(
                self._host, self._synchronized
            ):
                views = self._layout.get_views(self._host)
                self._device = jax.device_put(flatten_parameters(np, self._architecture, views))
                self._synchronized = self._host.copy()
            assert self._device is not None
            return self._device

    def set_array(self, array: jax.Array) -> None:
        with self._lock:
            self._device, self._synchronized = array, None

    def copy_to_host(self) -> None:
        with self._lock:
            if self._synchronized is None:
                parameters = unflatten_parameters(self._architecture, np.asarray(self._device))
                self._layout.fill(self._host, parameters)
                self._synchronized = self._host.copy()
