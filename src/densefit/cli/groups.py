"""Option groups: dataclasses that are declared once, and that commands take as one parameter."""

from collections.abc import Callable, Collection
from dataclasses import is_dataclass
from functools import wraps
from inspect import Parameter, signature
from typing import Any

from typer import BadParameter, Context, Option

Command = Callable[..., None]


def expand_groups(exclude: Collection[str] = ()) -> Callable[[Command], Command]:
    """Expose each dataclass parameter to Typer as its fields, except those in `exclude`."""

    def expand_parameter(parameter: Parameter) -> list[Parameter]:
        fields = [parameter]
        if _is_option_group(parameter):
            fields = [*signature(parameter.annotation).parameters.values()]
        kept = (field for field in fields if field.name not in exclude)
        return [field.replace(kind=Parameter.KEYWORD_ONLY) for field in kept]

    def decorate(command: Command) -> Command:
        command_signature = signature(command)

        @wraps(command)
        def call_command(**arguments: Any) -> None:
            groups = {
                name: parameter.annotation(
                    **{
                        field.name: arguments.pop(field.name)
                        for field in expand_parameter(parameter)
                    }
                )
                for name, parameter in command_signature.parameters.items()
                if _is_option_group(parameter)
            }
            command(**arguments, **groups)

        parameters = [
            field
            for parameter in command_signature.parameters.values()
            for field in expand_parameter(parameter)
        ]
        vars(call_command)["__signature__"] = command_signature.replace(parameters=parameters)
        call_command.__annotations__ = {field.name: field.annotation for field in parameters}
        return call_command

    return decorate


def _is_option_group(parameter: Parameter) -> bool:
    return is_dataclass(parameter.annotation)


def create_option(
    heading: str,
    help_text: str,
    *names: str,
    metavar: str | None = None,
    minimum: int | None = None,
) -> Any:
    """Return an option that `--help` lists under `heading`."""
    return Option(*names, help=help_text, metavar=metavar, min=minimum, rich_help_panel=heading)


def reject_options(context: Context, heading: str, reason: str) -> None:
    """Raise BadParameter if the command line has an option under `heading`."""
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if getattr(option, "rich_help_panel", None) == heading and (
            source is not None and source.name == "COMMANDLINE"
        ):
            hint = "; to save the model, pass -o" * (option.opts[0] == "--output")
            raise BadParameter(reason + hint, param_hint=repr(option.opts[0]))
