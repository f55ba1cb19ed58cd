"""The tf-idf of a text column's character n-grams, which other features read."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from densefit.arrays import Array
from densefit.data.schema import Schema
from densefit.ops import ngrams
from densefit.ops.formula import Term
from densefit.ops.graph import NgramSum, Node, build_elementwise
from densefit.ops.ngrams import Vocabulary
from densefit.preprocessing.feature import Feature, FitContext, check_floats

_MIN_ROW_COUNT = 5  # that must contain a character or an n-gram, for a model to store it
_SAMPLE_CHARACTER_COUNT = 1_000_000  # from which the n-grams are chosen
_ALPHABETIC_ORDERS, _SYLLABIC_ORDERS = [3, 4, 5], [1, 2, 3]
_FIRST_SYLLABIC_CODE_POINT, _MIN_SYLLABIC_FRACTION = 0x2E80, 0.2  # Chinese, Japanese, Korean


class TermMatrix(NamedTuple):
    """A column's tf-idf. Equal texts share a row."""

    matrix: Any  # sparse, with shape (distinct texts, n-grams)
    text_indices: Array  # for each row of the table

    def multiply(self, table: Array) -> Array:
        return np.asarray((self.matrix @ table).take(self.text_indices, axis=0))


@dataclass(frozen=True)
class NgramCounts(Feature):
    """Each column's output is a `TermMatrix` in a fit, and its `multiply` in a graph."""

    reads_categories = True
    is_input = False

    vocabularies: list[Vocabulary]
    idfs: list[Array]  # each n-gram's inverse document frequency

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        feature, matrices = cls([], [], []), []
        for column in (own for own in context.columns if own.schema.is_text):
            texts, text_indices = ngrams.factorize_texts(column.texts)
            row_counts = np.bincount(text_indices)
            vocabulary, frequencies = _choose_vocabulary(texts, row_counts, context.random)
            if len(vocabulary.keys):
                idf = (1 - np.log(frequencies)).astype(np.float32)
                feature.column_indices.append(column.index)
                feature.vocabularies.append(vocabulary)
                feature.idfs.append(idf)
                matrices.append(TermMatrix(_compute_tfidf(vocabulary, idf, texts), text_indices))
        context.outputs[cls] = matrices
        return feature

    def refit(self, context: FitContext) -> Self:
        context.outputs[type(self)] = matrices = []
        for index, vocabulary, idf in self._zip_columns():
            texts, text_indices = ngrams.factorize_texts(context.columns[index].texts)
            matrices.append(TermMatrix(_compute_tfidf(vocabulary, idf, texts), text_indices))
        return self

    def build(self, nodes: dict[Any, Any]) -> list[Callable[[Array], Node]]:
        return [_build_multiplier(nodes[None], *own) for own in self._zip_columns()]

    def check(self, schema: Schema) -> None:
        for index, vocabulary, idf in self._zip_columns():
            if not schema.columns[index].is_text:
                raise ValueError(f"column {schema.names[index]!r} has n-grams, but is not text")
            vocabulary.check()
            check_floats("the inverse document frequencies", idf, vocabulary.keys.shape)

    def _zip_columns(self) -> zip[tuple[int, Vocabulary, Array]]:
        return zip(self.column_indices, self.vocabularies, self.idfs, strict=True)


def _normalize(total: Term, squared_norm: Term) -> Term:
    return total / np.sqrt(squared_norm + 1)


def _compute_tfidf(vocabulary: Vocabulary, idf: Array, texts: Sequence[str]) -> Any:
    """Each occurrence adds its idf² to the squared norm, so that the norm is a sum too."""
    matrix = vocabulary.count_ngrams(texts)
    matrix.sum_duplicates()  # it is multiplied many times
    squared_norms = (matrix @ idf**2).repeat(np.diff(matrix.indptr))
    matrix.data = _normalize(matrix.data * idf[matrix.indices], squared_norms)
    return matrix


def _build_multiplier(
    row: Node, index: int, vocabulary: Vocabulary, idf: Array
) -> Callable[[Array], Node]:
    sum_rows, weights = partial(NgramSum, row, index, vocabulary), idf[:, None]
    squared_norm = sum_rows(weights**2)
    return lambda table: build_elementwise(_normalize, sum_rows(weights * table), squared_norm)


def _choose_vocabulary(
    texts: list[str], row_counts: Array, random: np.random.Generator
) -> tuple[Vocabulary, Array]:
    """Also return the fraction of the rows that contain each n-gram."""
    order = random.permutation(len(texts))
    lengths = np.array([len(text) for text in texts])[order].cumsum()
    order = order[: max(lengths.searchsorted(_SAMPLE_CHARACTER_COUNT), 200)]
    sample, row_counts = [texts[index] for index in order.tolist()], row_counts[order]
    alphabet = _choose_alphabet(sample, row_counts)
    keys, starts = alphabet.compute_keys(sample)
    distinct, indices = np.unique(keys.ravel(), return_inverse=True)
    text_indices = np.arange(len(sample)).repeat(np.diff(starts) * keys.shape[1])
    pairs: Array = np.sort(text_indices * len(distinct) + indices)
    is_first: Array = np.diff(pairs, prepend=-1) > 0
    text_indices, indices = pairs[is_first] // len(distinct), pairs[is_first] % len(distinct)
    counts = np.bincount(indices, row_counts[text_indices], len(distinct))
    chosen = np.flatnonzero(counts >= _MIN_ROW_COUNT)
    chosen = chosen[ngrams.is_complete(distinct[chosen])]
    chosen = chosen[np.argsort(-counts[chosen], kind="stable")[: ngrams.MAX_NGRAM_COUNT]]
    # Of the few n-grams that share a slot of the hash table, only the most frequent stays.
    chosen = chosen[np.sort(np.unique(ngrams.find_slots(distinct[chosen]), return_index=True)[1])]
    return replace(alphabet, keys=distinct[chosen]), counts[chosen] / row_counts.sum()


def _choose_alphabet(texts: Sequence[str], row_counts: Array) -> Vocabulary:
    """Return a vocabulary that has no n-grams yet."""
    counts: Counter[str] = Counter()
    for text, row_count in zip(texts, row_counts.tolist(), strict=True):
        counts.update(dict.fromkeys(text.lower(), row_count))
    symbols: dict[str, int] = {}
    frequent = counts.most_common(ngrams.BASE - ngrams.FIRST_SYMBOL)
    for symbol, (character, count) in enumerate(frequent, ngrams.FIRST_SYMBOL):
        is_encodable = not 0xD800 <= ord(character) < 0xE000 and character != "\0"
        if count >= _MIN_ROW_COUNT and is_encodable and character not in ngrams.SPACE_CHARACTERS:
            for variant in (character, character.upper()):
                if len(variant) == 1:
                    symbols.setdefault(variant, symbol)
    is_syllabic = ngrams.encode_code_points("".join(texts)) >= _FIRST_SYLLABIC_CODE_POINT
    has_syllables = is_syllabic.sum() > _MIN_SYLLABIC_FRACTION * len(is_syllabic)
    return Vocabulary(
        ngrams.encode_code_points("".join(symbols)),
        np.array(list(symbols.values()), np.int32),
        _SYLLABIC_ORDERS if has_syllables else _ALPHABETIC_ORDERS,
        np.empty(0, np.int64),
    )
