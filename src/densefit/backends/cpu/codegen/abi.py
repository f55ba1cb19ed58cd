"""The structs that the runtime, the drivers and the kernels exchange. Every field is an i64.

A sample is a row of the dataset. A step processes one batch of samples, one block at a time.
"""

from densefit.backends.cpu.codegen.ir import I64, Function, Pointer, Value

# The work of one native call.
JOB_FIELDS = (
    # The addresses of the caller's arrays.
    *("inputs", "sparse_indices", "sparse_indptr", "targets", "sample_weights", "outputs"),
    "output_member_stride",  # the elements between the outputs of an ensemble's members
    # The samples to process, in order.
    *("sample_indices", "sample_count"),
    # A table with one column for each step.
    *("hyperparameters", "hyperparameter_row_stride", "hyperparameter_column_stride"),
    *("first_step", "seed", "begin_stage", "end_stage"),
    *("stages", "stage_count", "batch_size", "block_size", "thread_count", "sync_counters"),
    # The addresses of sched_yield and usleep or, on Windows, of SwitchToThread and Sleep.
    *("yield_core", "sleep"),
    "exits_when_idle",  # a worker returns where it would otherwise sleep
    # Set by kernels that check their inputs or outputs.
    "has_non_finite",
)

# One thread's current block, which starts `block_offset` rows into its batch. `sample_indices`
# points to the index of the block's first sample, and has `remaining_sample_count` entries.
FRAME_FIELDS = (
    *("job", "block_row_count", "block_offset", "batch_row_count"),
    *("sample_indices", "remaining_sample_count", "hyperparameters", "step"),
)


class StructView:
    """Named i64 fields in memory. Each access emits a load, which avoids holding a register."""

    def __init__(self, base: Pointer, field_names: tuple[str, ...]) -> None:
        self._base, self._field_names = base, field_names

    def __getattr__(self, name: str) -> Value:
        return self._base[self._field_names.index(name)]

    def store(self, **values: Value) -> None:
        for name, value in values.items():
            self._base[self._field_names.index(name)] = value


class BoundStruct(StructView):
    """Fields whose values are known while the code is emitted. Other fields are zero."""

    def __init__(self, code: Function, values: dict[str, Value | int]) -> None:
        self._zero, self._values = code.constant(I64, 0), values

    def __getattr__(self, name: str) -> Value:
        return self._zero.coerce(self._values.get(name, 0))
