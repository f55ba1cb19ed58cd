"""The migration from format 1 to format 2, on trees of plain values. It imports no record type.

Format 1 lists a network's arrays by position: each dense layer's weights, each one's biases and,
in a tabular model, the input factors and the embedding's eight arrays.
"""

import math
import re
from typing import Any

type Tree = Any

_EMBEDDING_NAMES = ("centres", "sharpness", "shifts", "gains", *(f"mixing{n}" for n in range(4)))
_COUNTER_NAMES = {
    "seed": "seed",
    "steps": "step_count",
    "optimizer_steps": "optimizer_step_count",
    "epochs": "epoch_count",
    "epoch_rows": "epoch_row_count",
    "position": "row_offset",
    "error": "error_sum",
    "penalty": "penalty_sum",
}
# In the order of the inputs: each feature's key, its type, and its fields.
_FEATURES = {
    "statistics": ("TargetEncoding", {"table": "tables"}),
    "one_hots": ("OneHot", {"places": "codes"}),
    "missing": ("MissingIndicator", {}),
    "values": ("ScaledValue", {"centre": "centres", "scale": "scales"}),
    "cycles": ("CyclicalFeatures", {"periods": "periods", "phases": "phases"}),
    "waves": ("FourierFeatures", {"frequencies": "frequencies", "phases": "phases"}),
    "ranks": ("Rank", {"centre": "centres", "scale": "scales", "knots": "knots", "ranks": "ranks"}),
}


def migrate_format1(header: Tree) -> Tree:
    kind, record, origin = header["kind"], header["record"], header.get("origin")
    if kind == "Network":
        migrated = _migrate_network(record, origin)
    elif kind.startswith("MLP"):
        migrated = _migrate_mlp(record, origin)
    elif kind.startswith("Tabular"):
        migrated = _migrate_tabular(record, origin)
    else:
        migrated = {"record": record}  # `load` rejects the kind by name
    start, summary, checkpoint = migrated.pop("start", None), None, None
    if origin and "schema" in origin:
        summary = {"row_count": origin["rows"], "scores": origin.get("evaluation")}
    if header.get("resumes") is not None:
        start = start and {"step_count": start["steps"], "fingerprint": start["weights"]}
        checkpoint = {"settings": _migrate_settings(header["resumes"]), "start": start}
    return migrated | {"kind": kind, "summary": summary, "checkpoint": checkpoint}


def _migrate_settings(settings: Tree) -> Tree:
    """An MLP's `huber` or `quantile` loss was described by all its fields."""
    pattern = r"^Loss\(name='(huber|quantile)'.* parameter=([^,]+),.*"
    return {name: re.sub(pattern, r"\1(\2)", text) for name, text in settings.items()}


def _migrate_network(record: Tree, origin: Tree) -> Tree:
    model, state, start = record["model"], _migrate_state(record["model"]), None
    if record.get("unfinished") is not None:
        start, run = record["unfinished"]
        history, best_epoch = run["history"], run["history"]["best_epoch"]
        since_best = history["loss"] if best_epoch is None else history["loss"][best_epoch + 1 :]
        state |= _migrate_history(history)
        state["early_stopping"] = {
            "lowest_values": [] if best_epoch is None else [history["validation_loss"][best_epoch]],
            "best_parameters": [] if run["best"] is None else [_name_arrays(run["best"])],
            "no_improvement_count": len(since_best),
        }
    migrated = {
        "model": _migrate_model(model),
        "state": state,
        "optimizer": record["optimizer"],
        "seed": record["seed"],
        "precision": record.get("precision", "full"),
        "schema": origin and _migrate_schema(origin),
    }
    return {"record": migrated, "start": start}


def _migrate_mlp(record: Tree, origin: Tree) -> Tree:
    state, history, labels = _migrate_state(record["model"]), record["history"], record["labels"]
    best_score, best_arrays = history["best_score"], record["best_arrays"]
    lowest = history["best_loss"] if best_score is None else -best_score
    state["counters"]["seen_row_count"] = history["rows_seen"]
    state |= {
        "history": {
            "loss": history["losses"],
            "validation_loss": history["validation_losses"],
            "validation_score": history["validation_scores"],
        },
        "early_stopping": {
            "lowest_values": [] if lowest is None else [lowest],
            "best_parameters": [] if best_arrays is None else [_name_arrays(best_arrays)],
            "no_improvement_count": history["stalls"],
            "rate_divisor": history["rate_divisor"],
        },
        "run_epoch_count": history["iterations"],
        "stop_reason": history["stop_reason"],
    }
    migrated = {
        "model": _migrate_model(record["model"]),
        "state": state,
        "feature_names": record["feature_names"],
        "file": origin and _migrate_file(origin),
        "labels": labels
        and {
            "classes": labels["classes"],
            "is_multilabel": labels["multilabel"],
            "is_sparse": labels["sparse"],
        },
        "loss": history["loss"],
        "monitors_score": best_score is not None,
        "targets_checksum": history["targets_checksum"],
        "split_rng_state": record["split_twister"],
        "row_order": {
            "rng_state": record["twister"],
            "order": record["order"],
            "epoch": record["order_epoch"],
        },
    }
    return {"record": migrated, "parameters": record["parameters"], "start": record.get("start")}


def _migrate_tabular(record: Tree, origin: Tree) -> Tree:
    parameters = {"plain": record["parameters"], "class_weight": record["class_weight"]}
    if (ensemble := record["ensemble"]) is None:
        # A checkpoint has no encoder, and its members' inputs are those of another recipe.
        return {"record": None, "parameters": parameters}
    encoder, scores = ensemble["encoder"], ensemble["out_of_fold"]
    columns = [
        {
            "name": column["name"],
            "kind": column["kind"],
            "has_missing": column["had_missing"],
            "minimum": column["low"],
            "maximum": column["high"],
            "levels": column["levels"],
            "is_identifier": column["is_identifier"],
        }
        for column in encoder["columns"]
    ]
    schema = _migrate_schema(origin) if origin else {}
    migrated = {
        "schema": schema | {"columns": columns, "has_names": encoder["named"]},
        "features": _migrate_features(encoder),
        "members": [
            {"model": _migrate_model(member), "parameters": _migrate_state(member)["parameters"]}
            for member in ensemble["members"]
        ],
        "classes": ensemble["classes"],
        "standardization": ensemble["scaling"],
        "histories": ensemble["histories"],
        "out_of_fold": scores | {"row_count": scores["rows"]},
        "is_complete": ensemble["complete"],
    }
    return {"record": migrated, "parameters": parameters}


def _migrate_features(encoder: Tree) -> list[Tree]:
    # A model without features had an input that was always zero.
    if encoder["one_hots"] == [{"column": 0, "places": [-1]}] or encoder["values"] == [
        {"column": 0, "centre": 0, "scale": math.inf}
    ]:
        return [{"type": "Zero", "fields": {"column_indices": [0]}}]
    features = []
    for key, (type_name, names) in _FEATURES.items():
        fields = {new: [entry[old] for entry in encoder[key]] for old, new in names.items()}
        indices = [entry["column"] for entry in encoder[key]]
        if key == "waves":
            indices = list(map([rank["column"] for rank in encoder["ranks"]].index, indices))
        if indices:
            features.append({"type": type_name, "fields": fields | {"column_indices": indices}})
    return features


def _migrate_model(model: Tree) -> Tree:
    layers = []
    if (embedded_width := model.get("embedded")) is not None:
        for type_name, name, width in (
            ("Scale", "scale", model["sizes"][0] - embedded_width),
            ("NumericEmbedding", "embedding", embedded_width),
        ):
            if width:
                layers.append({"type": type_name, "fields": {"name": name, "input_width": width}})
    kept = {
        key: model[key] for key in ("sizes", "activations", "loss", "dtype", "device", "n_jobs")
    }
    return kept | {"input_layers": layers}


def _migrate_state(model: Tree) -> Tree:
    has_input_layers = model.get("embedded") is not None
    counters = {_COUNTER_NAMES[name]: value for name, value in model["progress"].items()}
    return {
        "parameters": _name_arrays(model["arrays"], has_input_layers),
        "moments": [_name_arrays(arrays, has_input_layers) for arrays in model["moments"]],
        "counters": counters,
    }


def _migrate_history(history: Tree) -> Tree:
    stop_reason = "converged" if history["stopped_early"] else None
    return {"history": history, "run_epoch_count": len(history["loss"]), "stop_reason": stop_reason}


def _name_arrays(arrays: list[Tree], has_input_layers: bool = False) -> Tree:
    input_names = ["scale.factors", *(f"embedding.{name}" for name in _EMBEDDING_NAMES)]
    input_names *= has_input_layers
    layers = range((len(arrays) - len(input_names)) // 2)
    names = [f"dense{index}.{role}" for role in ("weights", "biases") for index in layers]
    named = dict(zip(names + input_names, arrays, strict=True))
    if has_input_layers:
        named["scale.factors"] = named["scale.factors"].reshape(-1)
    return {name: array for name, array in named.items() if array.size}


def _migrate_file(origin: Tree) -> Tree:
    file = origin.get("schema", origin)
    # Its reader put two-digit years in a fixed century.
    columns = {
        key: [own | {"last_year": 2069} if own["kind"] == "date" else own for own in file[key]]
        for key in ("features", "targets")
    }
    return columns | {key: file.get(key) for key in ("names", "code_page")}


def _migrate_schema(origin: Tree) -> Tree:
    """`origin` is a training file from Python, or holds one as its schema from the command line."""
    file = _migrate_file(origin)
    schema = {"columns": [{"name": own["name"]} for own in file["features"]], "has_names": False}
    if "schema" in origin:
        schema["target_names"] = [target["name"] for target in file["targets"]]
        schema["class_names"] = origin["schema"]["classes"]
    return schema | {"file": file}
