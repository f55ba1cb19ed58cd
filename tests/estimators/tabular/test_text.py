"""Text columns, and categories with many levels."""

import numpy as np
import pandas as pd
import pytest

from densefit import OnDisk, export_model, load, train_table
from densefit.ops import ngrams
from densefit.preprocessing.category_pairs import CategoryPairs
from densefit.preprocessing.ngram_counts import NgramCounts

SCRIPTS = {
    "latin": ("abcdefghijklmnop", " ", 6),
    "cyrillic": ("абвгдежзиклмнопр", " ", 6),
    "chinese": ("".join(map(chr, range(0x4E00, 0x4E50))), "", 2),
}


def make_reviews(row_count, seed, script="latin"):
    """Return sentences that never repeat, and whether each has a positive keyword."""
    letters, separator, length = SCRIPTS[script]
    spellings = np.random.default_rng(0).choice(list(letters), (200, length))
    words, rng = np.array(["".join(own) for own in spellings]), np.random.default_rng(seed)
    is_positive = rng.random(row_count) < 0.5
    keywords = words[rng.integers(4, size=row_count) + 4 * is_positive]
    sentences = rng.permuted(np.c_[keywords, rng.choice(words[8:], (row_count, 5))], axis=1)
    frame = pd.DataFrame({"review": map(separator.join, sentences), "x": rng.random(row_count)})
    return frame, is_positive


def get_feature(model, feature_type):
    return next(own for own in model.ensemble_.encoder.features if type(own) is feature_type)


@pytest.fixture(scope="module")
def classifier(make_classifier):
    return make_classifier().fit(*make_reviews(600, 1))


@pytest.mark.parametrize("script", SCRIPTS)
def test_new_sentences_are_classified_in_any_script(make_classifier, script):
    model = make_classifier().fit(*make_reviews(600, 1, script))
    assert model.column_kinds_ == {"review": "text", "x": "number"}
    assert model.score(*make_reviews(300, 2, script)) > 0.95


@pytest.mark.parametrize(
    "edit",
    [str.upper, lambda text: text.replace(" ", "x "), lambda text: f"unseen {text} слова 字"],
    ids=["capitals", "misspelled", "unseen words"],
)
def test_edited_sentences_are_still_classified(classifier, edit):
    X, y = make_reviews(300, 2)
    assert classifier.score(X.assign(review=X.review.map(edit)), y) > 0.95


def test_row_is_predicted_alike_alone_and_after_loading(classifier, tmp_path):
    X, _ = make_reviews(60, 2)
    X.loc[:3, "review"] = [None, "", "a", "\0"]
    classifier.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    by_row = np.vstack([loaded.predict_proba(X[row : row + 1]) for row in range(len(X))])
    np.testing.assert_allclose(by_row, classifier.predict_proba(X), atol=1e-6)
    assert by_row[0].tolist() != by_row[4].tolist()


def test_random_labels_get_no_score_from_text(make_classifier):
    X, _ = make_reviews(1000, 1)
    model = make_classifier(n_members=10).fit(X, np.random.default_rng(5).random(1000) < 0.5)
    assert model.oof_loss_ > 0.68


@pytest.mark.parametrize(("row_count", "is_stored"), [(4, False), (5, True)])
def test_model_stores_nothing_from_under_five_rows(make_classifier, tmp_path, row_count, is_stored):
    X, y = make_reviews(200, 1)
    X.loc[: row_count - 1, "review"] += " qqq ponmponm"
    model = make_classifier().fit(X, y)
    [vocabulary] = get_feature(model, NgramCounts).vocabularies
    assert (ord("q") in vocabulary.characters) == is_stored
    assert bool(vocabulary.count_ngrams(["qqq"]).sum()) == is_stored
    assert vocabulary.count_ngrams(X.review.tolist()).astype(bool).sum(axis=0).min() >= 5
    model.save(tmp_path / "model")
    export_model(model, tmp_path / "model.onnx")
    for file in tmp_path.iterdir():
        data = file.read_bytes()
        assert not any(review.encode() in data for review in X.review)


def test_ngrams_do_not_span_texts_or_blocks(classifier, monkeypatch):
    [vocabulary], texts = get_feature(classifier, NgramCounts).vocabularies, make_reviews(9, 2)[0]
    texts = [text[:length] for length, text in enumerate(texts.review)]
    expected = np.vstack([vocabulary.count_ngrams([text]).toarray() for text in texts])
    assert expected.sum() > 10
    np.testing.assert_array_equal(vocabulary.count_ngrams(texts).toarray(), expected)
    monkeypatch.setattr(ngrams, "_BLOCK_CHARACTER_COUNT", 10)
    np.testing.assert_array_equal(vocabulary.count_ngrams(texts).toarray(), expected)


def make_serial_codes(row_count, first):
    """The prefix of a code that never repeats determines the target."""
    is_imported = np.arange(row_count) % 3 == 0
    codes = [f"{'IMP' if own else 'DOM'}-{first + n}" for n, own in enumerate(is_imported)]
    return pd.DataFrame({"code": codes, "x": np.cos(np.arange(row_count))}), is_imported


def test_named_text_overrides_the_identifier_rule(make_classifier, tmp_path):
    (X, y), new_rows = make_serial_codes(300, 1000), make_serial_codes(60, 5000)
    assert make_classifier().fit(X, y).ignored_columns_ == ["code"]
    assert make_classifier(text=[0]).fit(X, y).score(*new_rows) == 1
    X.assign(y=y).to_csv(tmp_path / "codes.csv", index=False)
    result = train_table(tmp_path / "codes.csv", "y", text=["code"], preset="fast", refit=False)
    assert (
        result.table.column_kinds == result.model.column_kinds_ == {"code": "text", "x": "number"}
    )


def test_categorical_overrides_the_text_rule(make_classifier):
    X, y = make_reviews(100, 1)
    assert make_classifier(categorical=["review"]).fit(X, y).column_kinds_["review"] == "category"
    with pytest.raises(ValueError, match="either text or categorical; got 'review' as both"):
        make_classifier(categorical=["review"], text=[0]).fit(X, y)
    with pytest.raises(ValueError, match=r"text must name columns of X.*got 'revue'"):
        make_classifier(text=["revue"]).fit(X, y)


def test_streamed_text_is_learned(make_classifier, tmp_path):
    X, y = make_reviews(2400, 1)
    X.assign(y=y).to_csv(tmp_path / "reviews.csv", index=False)
    model = make_classifier(n_members=1).fit(OnDisk(tmp_path / "reviews.csv"), "y")
    assert model.score(*make_reviews(300, 2)) > 0.95


def test_combinations_of_categories_are_learned(make_regressor):
    """Neither column has an effect of its own."""
    rng = np.random.default_rng(0)
    effects, user, item = rng.normal(size=(80, 6)), *rng.integers([[80], [6]], size=(2, 5000))
    effects -= effects.mean(axis=1, keepdims=True)
    X = pd.DataFrame({"a": user, "b": item, "x": rng.random(5000)})
    y = effects[user, item] + rng.normal(0, 0.2, 5000)
    model = make_regressor(categorical=["a", "b"]).fit(X[:4000], y[:4000])
    assert len(get_feature(model, CategoryPairs).keys) == 1
    assert model.score(X[4000:], y[4000:]) > 0.85
