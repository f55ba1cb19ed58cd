"""An encoder's graph, ready to run on a table's values."""

from itertools import groupby
from operator import attrgetter

import numpy as np

from densefit.arrays import Array
from densefit.backends.cpu.graphs.program import GraphProgram
from densefit.data.schema import ColumnValues
from densefit.data.text import get_numbers
from densefit.ops.graph import Input, NgramSum, Node, sort_topologically
from densefit.ops.ngrams import factorize_texts


class EncoderProgram:
    """Each text column takes one sparse product. All the rest is one native call."""

    def __init__(self, row: Input, output: Node) -> None:
        get_index = attrgetter("column_index")
        nodes = (node for node in sort_topologically(output) if isinstance(node, NgramSum))
        sums = sorted(nodes, key=get_index)
        self._column_count, self._program = row.width, GraphProgram(output, [row, *sums])
        self._text_columns = [
            (own[0], np.hstack([node.table for node in own]))
            for own in (list(group) for _, group in groupby(sums, get_index))
        ]

    def run(self, values: ColumnValues, outputs: Array) -> None:
        numbers = values[: self._column_count]
        if isinstance(numbers, list):
            numbers = np.array(list(map(get_numbers, numbers)), np.float64)
        parts = [numbers]
        for node, table in self._text_columns:
            texts, indices = factorize_texts(values[node.column_index]["text"])
            parts.append((node.vocabulary.count_ngrams(texts) @ table).take(indices, axis=0).T)
        self._program.run(np.concatenate(parts) if self._text_columns else numbers, outputs)
