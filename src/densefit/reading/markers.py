"""The built-in missing-value markers. Does not import Polars."""

# Implausible as category labels, so these are missing in every column.
GLOBAL_MISSING_MARKERS = (
    *("", "?", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "\\N"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
    *("#SPILL!", "#CALC!", "#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#UNKNOWN!", "#ERROR!"),
)
# Markers that may also be labels, as in the null hypothesis.
NULL_WORDS = ("null", "NULL")
# Missing, in any letter case, in non-categorical columns only: "None" is a valid label.
MISSING_MARKERS = frozenset(
    {marker.lower() for marker in GLOBAL_MISSING_MARKERS}
    | {"na", "n.a.", "nat", "none", "nil", "missing", "unknown", "-", "--", "\u2013", "\u2014", "."}
    # Statistical offices' marks for suppressed values.
    | {"*" * count for count in range(1, 9)}
    | {"..", "...", "\u2026", ":", "---", "suppressed", "unreliable", "not applicable"}
)
