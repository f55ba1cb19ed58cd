"""`evaluate` and `inspect`, and models that were saved from Python or trained on images."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from idx_files import make_striped_images
from sales_table import make_sales
from sklearn import metrics

import densefit as library

SMALL_PARAMETERS = {
    "preset": "fast",
    "n_members": 1,
    "hidden_layer_sizes": (16,),
    "random_state": 0,
}
LBFGS_PARAMETERS = {"hidden_layer_sizes": (5,), "solver": "lbfgs", "tol": 1.0, "random_state": 0}


def test_scores_agree_with_scikit_learn(densefit, train):
    train(make_sales(), "--target", "branch", "-o", "model")
    frame, model = (
        make_sales(seed=1).with_columns(pl.col("revenue").shuffle(0)),
        library.load("model"),
    )
    frame.write_csv("new.csv")
    [scores] = densefit("evaluate", "model", "new.csv", "--json").json["scores"]
    y_true, probabilities, labels = (
        frame["branch"],
        model.predict_proba(frame),
        model.predict(frame),
    )
    assert scores["model"] == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y_true, labels),
            "log_loss": metrics.log_loss(y_true, probabilities),
            "auc": metrics.roc_auc_score(y_true, probabilities, multi_class="ovr"),
        }
    )
    recalls = metrics.recall_score(y_true, labels, average=None).tolist()
    assert [entry["recall"] for entry in scores["classes"]] == recalls
    assert scores["baseline"]["auc"] == 0.5


def test_evaluate_rejects_unseen_label(densefit, classifier_file):
    Path("new.csv").write_text("price,branch,noise,won\n1,7,0,no\n1,7,0,Yes\n")
    message = densefit("evaluate", "model", "new.csv").get_error_line()
    assert "line 3: the model has never seen the label 'Yes'; it knows 'no', 'yes'" in message


def test_rows_without_a_target_are_counted_and_undefined_scores_are_null(densefit, classifier_file):
    Path("new.csv").write_text("price,branch,noise,result\n1,7,0,no\n1,7,0,\n")
    assert "lacks the column 'won'" in densefit("evaluate", "model", "new.csv").get_error_line()
    result = densefit("evaluate", "model", "new.csv", "--target", "result", "--json")
    assert (result.json["rows"], result.json["scores"][0]["model"]["auc"]) == (1, None)
    assert "left out 1 row" in result.stderr


def test_inspect_matches_the_training_summary(densefit, train):
    trained = train(make_sales(), "--target", "won", "-o", "model.json", "--json").json
    summary = densefit("inspect", "model.json", "--json").json
    for key in ("task", "targets", "classes", "columns", "trained_rows", "evaluation"):
        assert summary[key] == trained[key]
    text = densefit("inspect", "model.json").text
    assert "TabularClassifier" in text
    assert "Scores on 40 rows: held out at random" in text


@pytest.mark.parametrize("container", ["frame", "array"])
@pytest.mark.parametrize(
    ("kind", "parameters", "target"),
    [
        ("TabularRegressor", SMALL_PARAMETERS, pl.col("revenue")),
        ("TabularClassifier", SMALL_PARAMETERS, pl.col("won") == "yes"),
        ("TabularClassifier", SMALL_PARAMETERS, (pl.col("won") == "yes") * 2.0),
        ("MLPRegressor", LBFGS_PARAMETERS, pl.col("revenue")),
        ("MLPClassifier", LBFGS_PARAMETERS, pl.col("won")),
    ],
)
def test_commands_accept_estimator_saved_from_python(densefit, container, kind, parameters, target):
    frame = make_sales().select("price", "noise", y=target)
    X, y = (
        frame.drop("y") if container == "frame" else frame.drop("y").to_numpy(),
        frame["y"].to_numpy(),
    )
    model = getattr(library, kind)(**parameters).fit(X, y)
    model.save("model")
    frame.write_csv("labelled.csv")
    frame.drop("y").write_csv("new.csv", include_header=container == "frame")
    predicted = densefit("predict", "model", "new.csv").frame["prediction"]
    assert predicted.to_list() == pytest.approx(model.predict(X).tolist())
    [scores] = densefit("evaluate", "model", "labelled.csv", "--json", "--report", "r").json[
        "scores"
    ]
    score = scores["model"]["r2" if "Regressor" in kind else "accuracy"]
    assert (scores["target"], score) == ("y", pytest.approx(model.score(X, y)))
    assert kind in densefit("inspect", "model").text


def test_multilabel_classifier_predicts_and_is_scored_by_its_labels(densefit):
    X, y = (
        make_sales().select("price", "noise"),
        make_sales().select(a=pl.col("price") > 5, b=pl.col("noise") > 0),
    )
    model = library.MLPClassifier(**LBFGS_PARAMETERS).fit(X, y.to_numpy())
    model.save("model")
    X.hstack(y.cast(pl.Int8)).write_csv("new.csv")
    predicted = densefit("predict", "model", "new.csv").frame.to_numpy()
    np.testing.assert_array_equal(predicted, model.predict(X), strict=True)
    scores = densefit("evaluate", "model", "new.csv", "--json").json["scores"]
    error_rates = (predicted != y.to_numpy()).mean(axis=0)
    assert [entry["model"]["mae"] for entry in scores] == pytest.approx(error_rates)


def test_unnormalized_levels_from_python_match_file_levels(densefit):
    frame = make_sales().select(
        "price", pl.col("branch").replace({"007": " a", "012": "?"}), "revenue"
    )
    model = library.TabularRegressor(**SMALL_PARAMETERS).fit(
        frame.drop("revenue"), frame["revenue"]
    )
    model.save("model")
    frame.write_csv("new.csv")
    predicted = densefit("predict", "model", "new.csv").frame["prediction"]
    np.testing.assert_allclose(predicted, model.predict(frame))


@pytest.mark.parametrize("name", ["model", "model.json"])
def test_network_matches_columns_by_position(densefit, name):
    network, frame = (
        library.Network([2, 4, 2], seed=0),
        make_sales().select("won", "price", "noise"),
    )
    network.save("model")
    library.export_model(network, "model.json")
    frame.write_csv("new.csv")
    assert "takes 2 columns by position" in densefit("predict", name, "new.csv").get_error_line()
    predicted = densefit("predict", name, "new.csv", "--keep", "won").frame.drop("won")
    np.testing.assert_allclose(predicted, network.predict(frame.drop("won")), 1e-6)
    assert densefit("inspect", name, "--json").json["parameters"] == 22
    Path("missing.csv").write_text("a,b\n1,2\n3,\n")
    assert (
        "missing.csv, line 3: column" in densefit("predict", name, "missing.csv").get_error_line()
    )


def test_sigmoid_outputs_are_classes_when_scored_against_one_column(densefit):
    network = library.Network([2, 4, 3], output="sigmoid", loss="cross_entropy", seed=0)
    network.save("model")
    frame = make_sales().select("price", "noise")
    frame.with_columns(y=network.predict(frame).argmax(1)).write_csv("new.csv")
    assert "name the model's 3 targets" in densefit("evaluate", "model", "new.csv").get_error_line()
    [scores] = densefit("evaluate", "model", "new.csv", "--target", "y", "--json").json["scores"]
    assert scores["model"]["accuracy"] == 1


def test_image_model_takes_unscaled_pixels(densefit, images):
    trained = densefit("train", images, "-o", "model", "--json", "--report", "r.html").json
    evaluated = densefit("evaluate", "model", images, "--json").json
    expected = trained["evaluation"]["scores"][0]["model"]
    assert evaluated["scores"][0]["model"] == pytest.approx(expected, rel=1e-4)
    pixels, labels = make_striped_images(30, (0, 1, 2))
    np.save("pixels.npy", pixels)
    for source in (images, "pixels.npy"):
        assert densefit("predict", "model", source).frame["prediction"].to_list() == labels.tolist()
    assert (library.load("model").predict(pixels.reshape(30, -1)).argmax(1) == labels).all()
    assert "it is for a table" in densefit("train", images, "--target", "x").get_error_line(2)


def test_inspect_counts_the_stored_training_values(densefit, train):
    frame = make_sales(100).with_columns(order_id=pl.row_index())
    frame[0, "branch"] = "only once"
    train(frame, "--target", "revenue", "--ignore", "won", "-o", "model")
    level_count = frame["branch"].drop_nulls().n_unique() - 1
    stored = densefit("inspect", "model", "--json").json["stored"]
    assert (stored["levels"], stored["ngrams"]) == ({"branch": level_count}, {})
    assert stored["quantiles"] == {name: frame[name].n_unique() for name in ("price", "noise")}
    assert f"levels of branch ({level_count})" in densefit("inspect", "model").text
