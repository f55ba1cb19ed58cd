"""The n-grams of a string tensor, as `ops.ngrams` finds them."""

import numpy as np

from densefit.export.onnx_builder import OnnxBuilder
from densefit.ops import ngrams
from densefit.ops.ngrams import Vocabulary

_PADDING = "padding"  # no character equals it


def add_ngram_indices(
    builder: OnnxBuilder, text: str, is_missing: str, vocabulary: Vocabulary
) -> str:
    """Return a row of n-gram indices for each text, padded with the number of n-grams.

    ONNX has no operator that splits a string into characters, so this uses ONNX Runtime's.
    """
    emit, add_integers = builder.add_operator, builder.add_integers
    characters = emit(
        "Tokenizer",
        text,
        domain="com.microsoft",
        mark=1,
        mincharnum=1,
        pad_value=_PADDING,
        separators=[""],
    )
    known = dict(zip(map(chr, vocabulary.characters), vocabulary.symbols.tolist(), strict=True))
    known |= dict.fromkeys(ngrams.SPACE_CHARACTERS, ngrams.SPACE) | {_PADDING: ngrams.NO_SYMBOL}
    symbols = builder.add_label_encoder(characters, known, ngrams.OTHER_SYMBOL)
    is_present = builder.add_cast(emit("Not", is_missing), np.int64)
    symbols = emit("Mul", symbols, emit("Unsqueeze", is_present, add_integers(1)))
    symbols = emit("Pad", symbols, add_integers(0, 0, 0, ngrams.MAX_ORDER))
    symbols = _collapse_spaces(builder, symbols)
    key, keys = "", []
    for offset in range(vocabulary.orders[-1]):
        ends = offset, offset - ngrams.MAX_ORDER + 1 or np.iinfo(np.int64).max
        digit = emit("Slice", symbols, *map(add_integers, (*ends, 1)))
        key = emit("Add", emit("Mul", key, add_integers(ngrams.BASE)), digit) if key else digit
        if offset + 1 in vocabulary.orders:
            keys.append(key)
    indices = {key: index for index, key in enumerate(vocabulary.keys.tolist())}
    return builder.add_label_encoder(emit("Concat", *keys, axis=1), indices, len(indices))


def _collapse_spaces(builder: OnnxBuilder, symbols: str) -> str:
    """Move each symbol left, so that a run of spaces is written to one position."""
    emit, add_integers = builder.add_operator, builder.add_integers
    previous = emit("Pad", symbols, add_integers(0, 1, 0, -1))
    are_spaces = (emit("Equal", own, add_integers(ngrams.SPACE)) for own in (symbols, previous))
    is_kept = builder.add_cast(emit("Not", emit("And", *are_spaces)), np.int64)
    counts = emit("CumSum", is_kept, builder.add_constant(1, np.int64))
    positions, zeros = emit("Sub", counts, add_integers(1)), emit("Mul", symbols, add_integers(0))
    return emit("ScatterElements", zeros, positions, symbols, axis=1)
