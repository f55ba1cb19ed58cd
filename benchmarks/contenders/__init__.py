"""The libraries under test. To add one, subclass `Contender` and register it in `CONTENDERS`.

All do the same work: a shuffle in each epoch (except with a full batch), the loss value and an L2
penalty. A peer is a contender other than densefit.
"""

from pkgutil import resolve_name

from benchmarks.contenders.base import Contender

# Import paths, resolved lazily, so that each process loads only the library that it times.
CONTENDERS = {
    "scikit-learn": "benchmarks.contenders.scikit_learn:ScikitLearnContender",
    "pytorch": "benchmarks.contenders.pytorch:PyTorchContender",
    "jax": "benchmarks.contenders.jax_scan:JaxContender",
    "densefit": "benchmarks.contenders.network:NetworkContender",
    "densefit-mlp": "benchmarks.contenders.estimator:EstimatorContender",
}
PEERS = ("scikit-learn", "pytorch", "jax")


def load_contender_class(name: str) -> type[Contender]:
    contender_class: type[Contender] = resolve_name(CONTENDERS[name])
    return contender_class
