"""Running a command, and its exit code. JAX is imported only once the arguments are good."""

import enum
import importlib
import os
import sys
import traceback
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from alphamp.cli import pictures, process
from alphamp.cli.commands import build_parser
from alphamp.cli.parsing import near_miss
from alphamp.cli.paths import check_files, output_format
from alphamp.cli.progress import Progress, tell


class Exit(enum.IntEnum):
    OK = 0
    NO_ANSWER = 1
    BAD_INPUT = 2
    LACKING = 3
    BUG = 70
    INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Without `argv` it owns the process, and may change its settings."""
    arguments = build_parser().parse_args(argv)
    if argv is not None:
        return _guarded(arguments)
    process.prepare()
    code = _guarded(arguments)
    process.finish(code, at_once=code == Exit.INTERRUPTED)
    return code


def _guarded(arguments: Namespace) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
            failure = _run(arguments)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would flush again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.OK
    except KeyboardInterrupt:
        message, code = "interrupted", Exit.INTERRUPTED
    except Exception as error:
        message, code = _explained(error)
    else:
        message, code = failure, Exit.NO_ANSWER if failure else Exit.OK
    if message:
        tell(message)
    return int(code)


def _run(arguments: Namespace) -> str | None:
    """What went wrong, if an answer was printed all the same."""
    check_files(arguments)
    if arguments.plot:
        pictures.check(arguments.plot)
    with Progress("starting") as progress:
        command = importlib.import_module(f"alphamp.cli.{arguments.module}")
        import jax

        from alphamp.io.atomic import write_text

        # Every printed digit should be right, and log Z can be in the thousands.
        with jax.enable_x64(True):
            progress.stage("reading")
            report = command.run(arguments, progress)
            if report is None:
                return None
            text = report.text(output_format(arguments))
            if arguments.output:
                write_text(arguments.output, [text])
            else:
                progress.print(text)
            if arguments.plot:
                progress.stage("drawing")
                pictures.save(report.draw, arguments.plot)
    return report.failure


def _explained(error: Exception) -> tuple[str, Exit]:
    if isinstance(error, OSError):
        return _about_file(error), Exit.BAD_INPUT
    if isinstance(error, ValueError):
        return str(error), Exit.BAD_INPUT
    if isinstance(error, ModuleNotFoundError):
        return str(error), Exit.LACKING
    if isinstance(error, MemoryError) or "out of memory" in str(error).lower():
        return "out of memory; try a smaller input, or a lower --max-memory", Exit.LACKING

    from alphamp.solvers.status import InferenceError

    if isinstance(error, InferenceError):
        return str(error), Exit.NO_ANSWER
    return "this is a bug in alphamp\n" + "".join(traceback.format_exception(error)), Exit.BUG


def _about_file(error: OSError) -> str:
    message = f"{error.filename or 'output'}: {error.strerror}"
    if isinstance(error, FileNotFoundError) and error.filename:
        path = Path(error.filename)
        message += near_miss(path.name, (other.name for other in path.parent.glob("*")))
    return message
