"""The library's messages as the command line prints them."""

import re
import sys

from densefit.formatting import escape_control_characters

# A message names a parameter as `name` or `name=value`. These have flags of other names.
_RENAMED_FLAGS = {
    "initial_model": "--from",
    "groups": "--group",
    "monotonic_cst": "--monotonic",
    "output": "-o",
}
_PARAMETERS = [
    "categorical",
    "class_weight",
    "date_order",
    "decimal",
    "encoding",
    "explain",
    "header",
    "ignore",
    "input_dtype",
    "interval",
    "loss",
    "missing",
    "outside",
    "overwrite",
    "probabilities",
    "random_split",
    "refit",
    "resume",
    "scheduler",
    "separator",
    "sheet",
    "stream",
    "target",
    "task",
    "test",
    "text",
    "threshold",
    "time",
    "time_limit",
    "weight",
]
_PARAMETER = re.compile(rf"`({'|'.join([*_PARAMETERS, *_RENAMED_FLAGS])})(?:=([^`]+))?`")


def format_message(message: str) -> str:
    """Name flags in place of parameters, and make a user's text safe to print."""
    return escape_control_characters(replace_parameters(message))


def replace_parameters(message: str) -> str:
    return _PARAMETER.sub(_format_flag, message)


def _format_flag(match: re.Match[str]) -> str:
    name, value = match.groups()
    flag = _RENAMED_FLAGS.get(name, "--" + name.replace("_", "-"))
    if value == "False":
        return flag.replace("--", "--no-")
    return flag if value in (None, "True") else f"{flag} {value.strip("[']")}"


def print_notes(*notes: str) -> None:
    for note in notes:
        print("Note:", format_message(note), file=sys.stderr)
