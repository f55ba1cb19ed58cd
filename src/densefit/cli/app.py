"""Registers the subcommands, and turns an input error into a one-line message and an exit code."""

import atexit
import gc
import signal
import sys
from collections import defaultdict
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from densefit.cli.commands.evaluate import evaluate
from densefit.cli.commands.export import export
from densefit.cli.commands.inspect import inspect
from densefit.cli.commands.predict import predict
from densefit.cli.commands.train import train
from densefit.cli.commands.tune import tune
from densefit.cli.streams import ignore_broken_pipes
from densefit.cli.text import format_message, print_notes
from densefit.errors import DeviceError

INPUT_ERROR, USAGE_ERROR = 1, 2
_GC_THRESHOLD = 100_000


class _Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Handle a bare `--help` first, because parsing any option imports Pydantic."""
        match args:
            case [] | ["-h" | "--help"]:
                help_context = ctx
            case [name, "-h" | "--help"] if name in self.commands:
                help_context = self.context_class(self.commands[name], ctx, name)
            case _:
                return super().parse_args(ctx, args)
        print(help_context.get_help())
        raise typer.Exit


class _Command(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        try:
            with ignore_broken_pipes():
                return super().invoke(ctx)
        except KeyboardInterrupt as interrupt:
            print_notes(*getattr(interrupt, "__notes__", ()))
            raise

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write plain help under headings. Typer's own need Rich, which is slow to import."""
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            heading = getattr(parameter, "rich_help_panel", None)
            default_heading = f"{parameter.param_type_name.title()}s"
            sections[heading or default_heading].append(parameter.get_help_record(ctx))
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


app = typer.Typer(
    cls=_Group,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (train, tune, predict, evaluate, inspect, export):
    app.command(cls=_Command)(command)


@app.callback()
def densefit() -> None:
    """Train multilayer perceptrons, fast."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit code, which is 130 after Ctrl-C."""
    if arguments is None:  # run as a process, not called from Python
        arguments = sys.argv[1:]
        # Imports make many objects and no garbage, and no collection is needed at exit.
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)
        return _run_until_terminated(arguments)
    if isinstance(
        sys.stdout, TextIOWrapper
    ):  # the terminal's encoding may lack a label's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return app(arguments, prog_name="densefit", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _print_error(error.format_message(), USAGE_ERROR)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        return _print_error(cause, INPUT_ERROR)
    except (ValueError, DeviceError, ImportError) as error:
        return _print_error(str(error), INPUT_ERROR)
    except MemoryError as error:
        return _print_error(str(error) or "out of memory", INPUT_ERROR)


def _run_until_terminated(arguments: Sequence[str]) -> int:
    """Treat a request to terminate as Ctrl-C, so that temporary files are removed."""
    received: list[int] = []

    def raise_interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    for number in signal.Signals:
        is_termination = number.name in ("SIGTERM", "SIGHUP", "SIGBREAK")
        if is_termination and signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP
            signal.signal(number, raise_interrupt)
    exit_code = main(arguments)
    return 128 + received[0] if received else exit_code


def _print_error(message: str, exit_code: int) -> int:
    print("Error:", *map(format_message, message.splitlines()), file=sys.stderr)
    return exit_code
