"""Train and ship multilayer perceptrons, fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from densefit.data.on_disk import OnDisk as OnDisk
    from densefit.errors import CheckpointError as CheckpointError
    from densefit.errors import DataWarning as DataWarning
    from densefit.errors import DeviceError as DeviceError
    from densefit.errors import DivergenceError as DivergenceError
    from densefit.errors import ModelFileError as ModelFileError
    from densefit.estimators.mlp.classifier import MLPClassifier as MLPClassifier
    from densefit.estimators.mlp.regressor import MLPRegressor as MLPRegressor
    from densefit.estimators.tabular.classifier import TabularClassifier as TabularClassifier
    from densefit.estimators.tabular.regressor import TabularRegressor as TabularRegressor
    from densefit.export.files import export_model as export_model
    from densefit.export.network_json import load_json as load_json
    from densefit.network import Network as Network
    from densefit.nn.trace import Trace as Trace
    from densefit.ops.losses import huber as huber
    from densefit.ops.losses import quantile as quantile
    from densefit.ops.losses import tweedie as tweedie
    from densefit.ops.optimizers import SGD as SGD
    from densefit.ops.optimizers import Adam as Adam
    from densefit.ops.optimizers import AdamW as AdamW
    from densefit.ops.schedules import CosineDecay as CosineDecay
    from densefit.ops.schedules import LinearDecay as LinearDecay
    from densefit.ops.schedules import StepDecay as StepDecay
    from densefit.reading.schema import ReadOptions as ReadOptions
    from densefit.reading.schema import TableError as TableError
    from densefit.reading.table import read_table as read_table
    from densefit.report.evaluation import Evaluation as Evaluation
    from densefit.report.page import write_report as write_report
    from densefit.serialization.savable import load as load
    from densefit.tabular.explanation import Explanation as Explanation
    from densefit.tabular.fitting import FitProgress as FitProgress
    from densefit.training.state import History as History
    from densefit.workflows.evaluation import evaluate_model as evaluate_model
    from densefit.workflows.search import Search as Search
    from densefit.workflows.search import tune as tune
    from densefit.workflows.table_run import TrainingResult as TrainingResult
    from densefit.workflows.train_table import train_table as train_table

# Each name is imported on first use: `Network` needs no scikit-learn, and `--help` no NumPy.
_MODULES = {
    "Network": "network",
    "MLPClassifier": "estimators.mlp.classifier",
    "MLPRegressor": "estimators.mlp.regressor",
    "TabularClassifier": "estimators.tabular.classifier",
    "TabularRegressor": "estimators.tabular.regressor",
    "train_table": "workflows.train_table",
    "TrainingResult": "workflows.table_run",
    "evaluate_model": "workflows.evaluation",
    "Evaluation": "report.evaluation",
    "write_report": "report.page",
    "tune": "workflows.search",
    "Search": "workflows.search",
    "read_table": "reading.table",
    "ReadOptions": "reading.schema",
    "OnDisk": "data.on_disk",
    "Explanation": "tabular.explanation",
    "FitProgress": "tabular.fitting",
    "History": "training.state",
    "Trace": "nn.trace",
    "SGD": "ops.optimizers",
    "Adam": "ops.optimizers",
    "AdamW": "ops.optimizers",
    "CosineDecay": "ops.schedules",
    "LinearDecay": "ops.schedules",
    "StepDecay": "ops.schedules",
    "huber": "ops.losses",
    "quantile": "ops.losses",
    "tweedie": "ops.losses",
    "load": "serialization.savable",
    "export_model": "export.files",
    "load_json": "export.network_json",
    "CheckpointError": "errors",
    "DataWarning": "errors",
    "DeviceError": "errors",
    "DivergenceError": "errors",
    "ModelFileError": "errors",
    "TableError": "reading.schema",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'densefit' has no attribute {name!r}")
    return getattr(import_module(f"densefit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
