"""The package's own exceptions and warnings."""


class DataWarning(UserWarning):
    """Something was assumed about a table, or may be wrong with it."""


class DivergenceError(ValueError):
    """Training made the loss or the weights overflow. The model is as it was before the call."""


class ModelFileError(ValueError):
    """A file is not a model that this release can load."""


class CheckpointError(ValueError):
    """A checkpoint belongs to a run with other data or settings."""


class DeviceError(RuntimeError):
    """The requested device is not on this machine."""


class TaskCancelledError(Exception):
    """The caller cancelled, or the time limit passed, before a result was ready."""
