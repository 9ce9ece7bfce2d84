"""The `streamsel` command. So that help is quick, each command imports what it needs itself."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import typer

from streamsel import __version__
from streamsel.cli import acquire, apply, bench, demo, review, risk, select, show
from streamsel.cli.messages import INTERRUPTED, tell, telling
from streamsel.errors import StreamselError

_BAD_INPUT = 2
#: What a shell reports for a program whose reader went away: 128 + SIGPIPE.
_CLOSED_PIPE = 141

_SELECTING = demo.demo, select.select, select.rank, select.backtest, select.stream
_SERVING = show.show, apply.predict, apply.transform
_REVIEWING = review.evaluate, review.drift, review.refit, review.check

app = typer.Typer(add_completion=False, rich_markup_mode=None)
for _command in (*_SELECTING, *_SERVING, *_REVIEWING, bench.bench, risk.risk):
    app.command()(_command)


def _help_if_bare(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        print(context.get_help())


app.add_typer(acquire.app, name="acquire", callback=_help_if_bare, invoke_without_command=True)


@app.callback(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
def _streamsel(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Select a short model with honest p-values, and learn which columns each case needs.

    Start with `streamsel demo`. `streamsel COMMAND --help` lists a command's options.
    """
    if version:
        print(f"streamsel {__version__}")
        raise typer.Exit
    _help_if_bare(context)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    with telling(arguments):
        try:
            command = typer.main.get_command(app)
            # A context, unlike the command's own `main`, leaves every failure to be handled here.
            with command.make_context("streamsel", list(arguments)) as context:
                try:
                    command.invoke(context)
                finally:
                    sys.stdout.flush()
        except typer.Exit as stop:
            return stop.exit_code
        except (KeyboardInterrupt, typer.Abort):
            tell("Interrupted.")
            return INTERRUPTED
        except BrokenPipeError:
            _discard_output()
            return _CLOSED_PIPE
        except typer.TyperException as error:
            path = getattr(getattr(error, "ctx", None), "command_path", "streamsel")
            tell(f"error: {error.format_message()}\nSee `{path} --help`.")
            return _BAD_INPUT
        except StreamselError as error:
            tell(f"error: {error}")
            return _BAD_INPUT
        except (OSError, MemoryError) as error:  # A full disk is no fault of the program's.
            tell(f"error: {str(error) or 'Out of memory'}.")
            _discard_output()
            return 1
    return 0


def _discard_output() -> None:
    """Python flushes standard output as it exits, and would report the same failure again."""
    with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
