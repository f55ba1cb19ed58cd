"""Character n-grams of text, as integer keys.

Each character is a symbol, whatever its neighbours are, so that an export needs only lookups.
An n-gram's key is the number whose digits, in base `BASE`, are its symbols.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.ops.shuffle import GOLDEN_RATIO

BASE, MAX_ORDER = 4096, 5  # so that keys fit in int64
# No n-gram spans NO_SYMBOL. SPACE is any whitespace, and also the start and the end of a text.
NO_SYMBOL, SPACE, OTHER_SYMBOL, FIRST_SYMBOL = range(4)
MAX_NGRAM_COUNT = 30_000
# A tokenizer marks the start and the end of a text with the first two.
SPACE_CHARACTERS = "\x02\x03" + "".join(filter(str.isspace, map(chr, range(0x3001))))

_SLOT_BITS = 20
_BLOCK_CHARACTER_COUNT = 1 << 18


@dataclass(frozen=True)
class Vocabulary:
    characters: Array  # code points
    symbols: Array  # of each character; its upper and lower case share one
    orders: list[int]
    keys: Array  # of the n-grams, no two in the same slot

    @cached_property
    def _symbol_table(self) -> Array:
        """By code point. The last entry stands for all higher ones."""
        spaces = encode_code_points(SPACE_CHARACTERS)
        size = int(max(spaces.max(), self.characters.max(initial=0))) + 2
        table = np.full(size, OTHER_SYMBOL, np.int64)
        table[self.characters], table[spaces] = self.symbols, SPACE
        return table

    @cached_property
    def _hash_table(self) -> tuple[Array, Array]:
        """Each slot's n-gram index, and each index's key. No key matches the last index."""
        indices = np.full(1 << _SLOT_BITS, len(self.keys), np.uint16)
        indices[find_slots(self.keys)] = np.arange(len(self.keys))
        return indices, np.append(self.keys, 0)

    def compute_keys(self, texts: Sequence[str]) -> tuple[Array, Array]:
        """Return a key for each position and order, and each text's first position and the end.

        The key of an n-gram that leaves its text is negative, or has a zero digit.
        """
        code_points = encode_code_points(f" {'   '.join(texts)} {' ' * MAX_ORDER}")
        symbols = self._symbol_table.take(code_points, mode="clip")
        starts = np.cumsum([0, *(len(text) + 3 for text in texts)])
        length = int(starts[-1])
        symbols[starts[1:] - 1], symbols[length:] = NO_SYMBOL, NO_SYMBOL
        keys, key = np.empty((length, len(self.orders)), np.int64), symbols[:length].copy()
        key[starts[1:] - 1] = -1  # a leading zero digit would give the key of a shorter n-gram
        for order in range(1, self.orders[-1] + 1):
            if order > 1:
                key *= BASE
                key += symbols[order - 1 : order - 1 + length]
            if order in self.orders:
                keys[:, self.orders.index(order)] = key
        return keys, starts

    def count_ngrams(self, texts: Sequence[str]) -> Any:
        """Return a sparse matrix with a row for each text, and an entry for each occurrence."""
        from scipy.sparse import csr_array

        slot_indices, known_keys = self._hash_table
        all_indices, counts = [], [np.zeros(1, np.intp)]
        for block in _iterate_blocks(texts):
            keys, starts = self.compute_keys(block)
            indices = slot_indices.take(find_slots(keys.ravel()))
            positions = np.flatnonzero(known_keys.take(indices) == keys.ravel())
            all_indices.append(indices.take(positions))
            counts.append(np.diff(positions.searchsorted(starts * len(self.orders))))
        indices, starts = np.concatenate(all_indices), np.concatenate(counts).cumsum()
        ones = np.ones(len(indices), np.float32)
        return csr_array((ones, indices, starts), (len(texts), len(self.keys)))

    def check(self) -> None:
        arrays = self.characters, self.symbols, self.keys
        if not (
            all(array.ndim == 1 and array.dtype.kind in "iu" for array in arrays)
            and len(self.characters) == len(self.symbols)
            and ((self.characters >= 0) & (self.characters < 0x110000)).all()
            and ((self.symbols >= FIRST_SYMBOL) & (self.symbols < BASE)).all()
            and self.orders == sorted({*self.orders} & {*range(1, MAX_ORDER + 1)}) != []
            and 0 < len(np.unique(find_slots(self.keys))) == len(self.keys) <= MAX_NGRAM_COUNT
        ):
            raise ValueError("a text column's vocabulary is inconsistent")


def factorize_texts(texts: Array) -> tuple[list[str], Array]:
    """Return the distinct texts, and each row's index among them."""
    seen: dict[str, int] = {}
    indices = [seen.setdefault(text, len(seen)) for text in texts.tolist()]
    return list(seen), np.array(indices)


def encode_code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.int32)


def find_slots(keys: Array) -> Array:
    hashes = keys.astype(np.int64, copy=False).view(np.uint64) * GOLDEN_RATIO
    hashes >>= np.uint64(64 - _SLOT_BITS)
    return np.asarray(hashes.view(np.int64))


def is_complete(keys: Array) -> Array:
    """Whether each key's n-gram lies in one text, and is known characters, not all spaces."""
    is_known, has_symbol, remaining = keys > 0, np.zeros(len(keys), bool), keys
    for _ in range(MAX_ORDER):
        remaining, digits = np.divmod(previous := remaining, BASE)
        is_known &= (previous == 0) | (digits == SPACE) | (digits >= FIRST_SYMBOL)
        has_symbol |= digits >= FIRST_SYMBOL
    return np.asarray(is_known & has_symbol)


def _iterate_blocks(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    start = size = 0
    for index, text in enumerate(texts):
        if size > _BLOCK_CHARACTER_COUNT:
            yield texts[start:index]
            start, size = index, 0
        size += len(text) + 3
    yield texts[start:]
