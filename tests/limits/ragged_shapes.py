"""Train and predict on seeded, ragged shapes, with a guard page next to every array.

    python tests/limits/ragged_shapes.py FIRST_SEED LAST_SEED

An out-of-bounds access causes a segmentation fault. The last line printed is the failing case.
"""

import faulthandler
import sys
import warnings
from dataclasses import dataclass, replace
from random import Random

import guard_page_allocator
import numpy as np
from scipy import sparse

from densefit import SGD, Adam, AdamW, MLPClassifier, Network
from densefit.backends import storage
from densefit.backends.cpu import threads
from densefit.backends.cpu.codegen import bfloat16, target
from densefit.backends.cpu.kernels import matmul
from densefit.backends.interface import Dataset
from densefit.backends.model import Model
from densefit.cancellation import CancellationToken
from densefit.nn.architecture import build_architecture
from densefit.nn.layers import NumericEmbedding, Scale
from densefit.training.config import TrainingConfig
from densefit.training.in_memory import InMemoryEpochRunner
from densefit.training.state import Counters, TrainState
from densefit.training.trainer import Trainer

HOST_TARGET = target.get_host_target()
# (vector bytes, register count). LLVM splits vectors that are wider than the host's.
VECTOR_WIDTHS = [(16, 32), (32, 16), (64, 32)]
OPTIMIZERS = [SGD(0.001), SGD(0.001, 0.9), Adam(), AdamW()]
CASE_KINDS = ["dense", "sparse", "embedded", "bfloat16", "dense", "labels", "sparse"]


@dataclass
class ShapeCase:
    seed: int
    kind: str
    sizes: list[int]
    row_count: int
    batch_size: int
    dtype: str
    activation: str
    dropout: float
    n_jobs: int
    vector_width: tuple[int, int]

    @classmethod
    def from_seed(cls, seed):
        rng = Random(seed)

        def draw_size(max_size):
            return round(max_size ** rng.random())

        max_layer_size = rng.choice([40, 150, 700, 2000])
        kind = CASE_KINDS[seed % len(CASE_KINDS)]
        size_offset = 48 * (kind == "bfloat16")  # smaller matmuls stay in float32
        vector_width = VECTOR_WIDTHS[seed % len(VECTOR_WIDTHS)]
        if kind == "bfloat16" and HOST_TARGET.has_bfloat16:  # the instructions have a fixed width
            vector_width = (HOST_TARGET.vector_bytes, 32)
        return cls(
            seed,
            kind,
            [size_offset + draw_size(max_layer_size) for _ in range(rng.randint(2, 4))],
            row_count=rng.randint(9, rng.choice([40, 1100])),
            batch_size=size_offset + draw_size(1200),
            dtype="float64" if seed % 2 and kind != "bfloat16" else "float32",
            activation=rng.choice(["relu", "gelu"]),
            dropout=rng.choice([0, 0.25]),
            n_jobs=rng.choice([1, 2]),
            vector_width=vector_width,
        )


def collect_predictions(predict, X):
    """Predict one row, a few rows and all rows, from copies that have their own guard pages."""
    return [predict(X[:row_count].copy()) for row_count in (1, 1, 7, X.shape[0])]


def to_sparse(X, rng):
    matrix, index_type = sparse.csr_array(X * (X > 1)), rng.choice(["int32", "int64"])
    matrix.indices, matrix.indptr = (a.astype(index_type) for a in (matrix.indices, matrix.indptr))
    return matrix


def run_network(case, X, Y, rng):
    loss = rng.choice(["squared_error", "cross_entropy"])
    network = Network(
        case.sizes, case.activation, None, loss, None, 0, case.dtype, n_jobs=case.n_jobs
    )
    X = to_sparse(X, rng) if case.kind == "sparse" else X
    options = {"dropout": case.dropout, "l2": rng.choice([0, 0.1]), "validation": (X, Y)}
    options["sample_weight"] = rng.choice([None, np.arange(case.row_count)])
    network.train(X, Y, 2, case.batch_size, rng.choice(OPTIMIZERS), **options)
    return collect_predictions(network.predict, X)


def run_bfloat16(case, X, Y, rng):
    network = Network(case.sizes, case.activation, seed=0, n_jobs=case.n_jobs, precision="bfloat16")
    network.train(X, Y, 2, case.batch_size, rng.choice(OPTIMIZERS), dropout=case.dropout)
    return collect_predictions(network.predict, X)


def run_classifier(case, X, Y, rng):
    """Cover label targets, the Mersenne Twister shuffle, and L-BFGS's stored gradients."""
    model = MLPClassifier(case.sizes[1:-1], case.activation, max_iter=2, random_state=0)
    model.set_params(batch_size=min(case.batch_size, case.row_count), n_jobs=case.n_jobs)
    model.set_params(solver=rng.choice(["adam", "lbfgs"]))
    X = rng.choice([X, X, to_sparse(X, rng)])
    with warnings.catch_warnings(action="ignore"):  # too few iterations, too many classes
        model.fit(X, np.arange(case.row_count) % (case.sizes[-1] + 1))
    return collect_predictions(model.predict_log_proba, X)


def run_embedded(case, X, Y, rng):
    """Cover the numeric embeddings directly, because the tabular estimators fix their shapes."""
    embedded_count = rng.randint(0, min(70, case.sizes[0]))
    widths = {Scale: case.sizes[0] - embedded_count, NumericEmbedding: embedded_count}
    layers = [cls(cls.__name__, width) for cls, width in widths.items() if width]
    rng.shuffle(layers)
    architecture = build_architecture(
        case.sizes, case.activation, None, "squared_error", case.dtype, layers
    )
    model, draw_normal = Model(architecture, n_jobs=case.n_jobs), np.random.default_rng(0).normal
    shapes = architecture.parameter_shapes
    model.set_parameters({name: draw_normal(0, 0.05, shape) for name, shape in shapes.items()})
    config = TrainingConfig(2, min(case.batch_size, case.row_count), AdamW(), 0.0, case.dropout)
    runner = InMemoryEpochRunner(Dataset(X, Y), config, lambda epoch: np.arange(case.row_count))
    Trainer(CancellationToken()).run(TrainState(model, Counters(0)), runner)
    return collect_predictions(model.predict, X)


def run_case(case):
    rng = np.random.default_rng(case.seed)
    X = rng.normal(size=(case.row_count, case.sizes[0])).astype(case.dtype)
    Y = rng.dirichlet(np.ones(case.sizes[-1]), case.row_count).astype(case.dtype).clip(0, 1)
    case_target = replace(
        HOST_TARGET,
        vector_bytes=case.vector_width[0],
        register_count=case.vector_width[1],
        has_bfloat16=True,
    )
    patch_function(target, "get_host_target", lambda: case_target)
    runners = {"bfloat16": run_bfloat16, "labels": run_classifier, "embedded": run_embedded}
    return runners.get(case.kind, run_network)(case, X, Y, Random(case.seed))


def patch_function(source_module, name, replacement):
    """Replace a function in every densefit module that has imported it."""
    original = getattr(source_module, name)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("densefit") and vars(module).get(name) is original:
            setattr(module, name, replacement)


def main(first_seed, last_seed):
    faulthandler.enable()
    at_end = guard_page_allocator.install_allocator()
    patch_function(storage, "allocate_aligned", np.zeros)  # its padding would hide small overruns
    patch_function(threads, "choose_thread_count", lambda cycles, step_count, n_jobs: n_jobs)
    patch_function(bfloat16, "has_fast_pair_products", lambda target: True)
    if not HOST_TARGET.has_bfloat16:  # a stub with the same memory accesses
        patch_function(
            matmul, "add_pair_products", lambda accumulator, a, b, is_x86: accumulator + a * b
        )
    for seed in range(first_seed, last_seed + 1):
        case, results = ShapeCase.from_seed(seed), []
        print(case, flush=True)
        for at_end.value in (1, 0):
            results.append(np.concatenate(run_case(case)))
        assert np.isfinite(results[0]).all()
        np.testing.assert_array_equal(*results)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
