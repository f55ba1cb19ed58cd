import numpy as np
import polars as pl
import pytest
from sales_table import make_sales
from sklearn import metrics
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

from densefit import (
    MLPClassifier,
    MLPRegressor,
    Network,
    ReadOptions,
    TabularClassifier,
    TabularRegressor,
    evaluate_model,
    write_report,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

MLP_PARAMETERS = {"hidden_layer_sizes": (8,), "max_iter": 20, "random_state": 0}
TRAIN_TABLE, TEST_TABLE = make_sales(), make_sales(120, seed=1)
INPUT_NAMES = ["price", "noise"]


@pytest.fixture(params=["frame", "file"])
def prepare_data(request):
    """A function from a Polars frame to the `data` argument."""

    def write_file(frame):
        frame.write_csv("data.csv")
        return "data.csv"

    return write_file if request.param == "file" else pl.DataFrame.to_pandas


@pytest.fixture(scope="module")
def classifier(small_parameters):
    model = TabularClassifier(**small_parameters, random_state=0)
    return model.fit(TRAIN_TABLE["price", "branch"], TRAIN_TABLE["won"])


def compute_regression_scores(y_true, y_pred):
    return {
        "rmse": metrics.root_mean_squared_error(y_true, y_pred),
        "mae": metrics.mean_absolute_error(y_true, y_pred),
        "r2": metrics.r2_score(y_true, y_pred),
    }


def compute_classification_scores(y_true, probabilities):
    y_score = probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities
    return {
        "accuracy": metrics.accuracy_score(y_true, probabilities.argmax(axis=1)),
        "log_loss": metrics.log_loss(y_true, probabilities),
        "auc": metrics.roc_auc_score(y_true, y_score, multi_class="ovr"),
    }


@pytest.mark.parametrize("target_count", [1, 2])
@pytest.mark.parametrize("kind", [Network, MLPRegressor, TabularRegressor])
def test_regression_scores_match_scikit_learn(prepare_data, small_parameters, kind, target_count):
    targets = {"y1": pl.col("revenue") / 50, "y2": pl.col("noise") ** 2}
    targets = dict(list(targets.items())[:target_count])
    X, y = TRAIN_TABLE[INPUT_NAMES], TRAIN_TABLE.select(**targets).to_numpy().squeeze()
    if kind is Network:
        model = Network([2, 8, target_count], seed=0)
        model.train(X, y, epochs=5)
    else:
        model = kind(**MLP_PARAMETERS if kind is MLPRegressor else small_parameters).fit(X, y)
    test = TEST_TABLE.select(*INPUT_NAMES, **targets)
    evaluation = evaluate_model(model, prepare_data(test))
    assert evaluation.rows == 120
    assert [scores.target for scores in evaluation.scores] == list(targets)
    predictions = model.predict(test[INPUT_NAMES]).reshape(120, -1).T
    for scores, y_pred in zip(evaluation.scores, predictions, strict=True):
        y_true = test[scores.target]
        assert scores.model == pytest.approx(compute_regression_scores(y_true, y_pred), rel=1e-5)
        baseline = compute_regression_scores(y_true, [y_true.mean()] * 120)
        assert scores.baseline == pytest.approx(baseline)
    write_report(evaluation, "report.html")


def test_baseline_r2_is_exactly_zero_on_its_own_rows():
    values = np.random.default_rng(0).normal(3, 7, (57, 21))
    table = pl.DataFrame(values, [f"c{index}" for index in range(21)])
    evaluation = evaluate_model(Network([1, 20]), table, table.columns[1:])
    assert [repr(scores.baseline["r2"]) for scores in evaluation.scores] == ["0.0"] * 20


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("kind", [Network, MLPClassifier, TabularClassifier])
def test_classification_scores_match_scikit_learn(
    prepare_data, small_parameters, kind, class_count
):
    y_train, y_true = (
        np.digitize(table["revenue"], [50, 75][: class_count - 1])
        for table in (TRAIN_TABLE, TEST_TABLE)
    )
    X, X_test = TRAIN_TABLE[INPUT_NAMES], TEST_TABLE[INPUT_NAMES]
    if kind is Network:
        labels, model = np.arange(3), Network([2, 8, class_count], loss="cross_entropy", seed=0)
        model.train(X, np.eye(class_count)[y_train], epochs=5)
        probabilities = model.predict(X_test)
    else:
        labels = np.array(["a", "b", "c"])
        model = kind(**MLP_PARAMETERS if kind is MLPClassifier else small_parameters)
        probabilities = model.fit(X, labels[y_train]).predict_proba(X_test)
    test = pl.DataFrame({"y": labels[y_true]}).hstack(X_test)
    evaluation = evaluate_model(model, prepare_data(test), "y")
    [scores] = evaluation.scores
    expected = compute_classification_scores(y_true, probabilities)
    assert scores.model == pytest.approx(expected, rel=1e-5)
    frequencies = np.tile(np.bincount(y_true) / 120, (120, 1))
    assert scores.baseline == pytest.approx(compute_classification_scores(y_true, frequencies))
    recalls = metrics.recall_score(y_true, probabilities.argmax(axis=1), average=None)
    assert [(entry.label, entry.rows, entry.recall) for entry in scores.classes] == list(
        zip(map(str, labels), np.bincount(y_true), recalls, strict=False)
    )
    write_report(evaluation, "report.html")


def test_frame_columns_match_by_name_and_rows_without_a_target_are_dropped(classifier, convert):
    test = TEST_TABLE[:, ::-1].clone()
    test[[0, 1], "won"] = None
    evaluation = evaluate_model(classifier, convert(test), "won")
    assert (evaluation.rows, evaluation.diagnostics) == (118, ("left out 2 rows with no target",))
    accuracy = classifier.score(test[2:], test["won"][2:])
    assert evaluation.scores[0].model["accuracy"] == pytest.approx(accuracy)


def test_ignored_columns_are_neither_inputs_nor_targets(prepare_data):
    network, test = Network([2, 1], seed=0), TEST_TABLE.drop("won")
    evaluation = evaluate_model(network, prepare_data(test), options=ReadOptions(ignore=["branch"]))
    assert evaluation.scores == evaluate_model(network, test.drop("branch"), "revenue").scores


@pytest.mark.parametrize(
    ("spellings", "labels"), [("FALSE TRUE", [False, True]), ("-1 +1", [-1, 1])]
)
def test_frame_labels_match_their_spelling_in_the_training_file(train, spellings, labels):
    def relabel(values):
        y = pl.col("won").replace_strict(["no", "yes"], values)
        return TRAIN_TABLE.select("price", "branch", y)

    relabel(spellings.split()).write_csv("data.csv")
    model = train("data.csv", "won").model
    assert evaluate_model(model, relabel(labels)).scores == evaluate_model(model, "data.csv").scores


@pytest.mark.parametrize(
    ("data", "keywords", "message"),
    [
        (TEST_TABLE, {"target": None}, "1 target with `target`; the unused columns are 'noise'"),
        (TEST_TABLE, {"target": ["won", "noise"]}, "1 target with `target`; got 'won', 'noise'"),
        (TEST_TABLE, {"target": "wno"}, "did you mean 'won'"),
        (TEST_TABLE.drop("price"), {}, "lack 'price'"),
        (TEST_TABLE.with_columns(won=pl.lit("void")), {}, "never seen the label 'void'"),
        (TEST_TABLE.with_columns(won=None), {}, "no row with a value for 'won'"),
        (TEST_TABLE, {"options": ReadOptions(decimal=",")}, "'decimal' need a file"),
    ],
)
def test_invalid_frame_is_rejected(classifier, data, keywords, message):
    with pytest.raises(ValueError, match=message):
        evaluate_model(classifier, data, **{"target": "won"} | keywords)


def test_wrong_column_count_is_rejected_when_matching_by_position(prepare_data):
    data = prepare_data(TEST_TABLE["price", "noise", "revenue"])
    with pytest.raises(ValueError, match=r"takes 3 columns by position, but .* has 2"):
        evaluate_model(Network([3, 1]), data, "revenue")


def test_unfitted_and_unsupported_models_are_rejected():
    with pytest.raises(NotFittedError):
        evaluate_model(TabularRegressor(), TEST_TABLE, "revenue")
    with pytest.raises(TypeError, match=r"densefit Network or estimator; got sklearn.*Ridge"):
        evaluate_model(Ridge(), TEST_TABLE, "revenue")
