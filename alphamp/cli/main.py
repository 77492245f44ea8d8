"""Arguments and exit codes. JAX is imported only once a command runs."""

import argparse
import contextlib
import importlib
import math
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from alphamp import __version__

EXIT_NO_ANSWER = 1
EXIT_BAD_INPUT = 2
_FORMATS = ".uai, .fg, .bif, .xmlbif or .alist, plain or with .gz added"


def _observation(text: str) -> tuple[str, str]:
    variable, equals, state = (part.strip() for part in text.partition("="))
    if not (variable and equals and state):
        raise argparse.ArgumentTypeError(f"expected VARIABLE=STATE, not {text!r}")
    return variable, state


def _gibibytes(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 2**30
    raise argparse.ArgumentTypeError(f"expected a number of GiB, such as 8 or 0.5, not {text!r}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="alphamp",
        description="Approximate inference on graphical models.",
        epilog="Exit codes: 0 success, 1 no convergence or impossible evidence, 2 bad input.",
    )
    parser.add_argument("--version", action="version", version=f"alphamp {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for add in (_add_infer, _add_describe, _add_convert):
        add(commands)
    _command(commands, "demo", "demo", "sweep alpha on a built-in model, beside the exact answer")
    return parser


def _command(commands: Any, name: str, module: str, summary: str) -> argparse.ArgumentParser:
    """A command that the function `run` of a module of this package carries out."""
    command = commands.add_parser(name, help=summary, description=summary)
    command.set_defaults(module=module)
    return command


def _add_model(command: argparse.ArgumentParser, evidence: str) -> None:
    command.add_argument("model", metavar="MODEL", help=_FORMATS)
    command.add_argument(
        "--evidence", metavar="FILE", help=f"UAI evidence, .csv, .tsv or .npy; {evidence}"
    )
    command.add_argument(
        "--observe",
        metavar="VARIABLE=STATE",
        type=_observation,
        action="append",
        default=[],
        help="fix a variable, by names or by numbers from 0; may be repeated",
    )


def _add_describe(commands: Any) -> None:
    summary = "the size of a model, its width, and the cost of exact inference"
    describe = _command(commands, "describe", "description", summary)
    _add_model(describe, "one sample")
    describe.add_argument("--format", choices=("table", "json"), default="table")
    describe.add_argument(
        "--max-memory", metavar="GIB", type=_gibibytes, help="for exact inference; default 4"
    )


def _add_convert(commands: Any) -> None:
    convert = _command(commands, "convert", "conversion", "save a model in another format")
    _add_model(convert, "one sample")
    convert.add_argument("output", metavar="OUTPUT", help="its extension names the format")


def _add_infer(commands: Any) -> None:
    infer = _command(commands, "infer", "inference", "marginals and log Z of a model file")
    _add_model(infer, "each sample is solved")
    infer.add_argument(
        "--ignore",
        metavar="COLUMN",
        action="append",
        default=[],
        help="a column of the evidence that is no variable; may be repeated",
    )
    infer.add_argument(
        "--method",
        choices=("auto", "exact", "bp", "mf", "trw"),
        help="the best that the budget allows (the default), the junction tree, belief "
        "propagation, mean field, or tree-reweighted BP",
    )
    infer.add_argument(
        "--alpha", metavar="A", type=float, help="fractional BP: 0 is mean field, 1 is BP"
    )
    infer.add_argument(
        "--task",
        choices=("mar", "pr", "map"),
        default="mar",
        help="marginals and log Z (the default), log Z alone, or the most probable assignment",
    )
    infer.add_argument("--format", choices=("table", "json", "csv", "uai"), default="table")
    infer.add_argument("--max-steps", metavar="N", type=int, help="when bp, mf or trw gives up")
    infer.add_argument(
        "--max-memory", metavar="GIB", type=_gibibytes, help="for auto and exact; default 4"
    )
    infer.add_argument(
        "--max-seconds", metavar="S", type=float, default=60.0, help="for auto; default 60"
    )


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)

    from alphamp.solvers.status import InferenceError

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell(f"warning: {message}")
            importlib.import_module(f"alphamp.cli.{arguments.module}").run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would flush again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except InferenceError as error:
        return _fail(str(error), EXIT_NO_ANSWER)
    except OSError as error:
        return _fail(f"{error.filename or 'output'}: {error.strerror}", EXIT_BAD_INPUT)
    except ValueError as error:
        return _fail(str(error), EXIT_BAD_INPUT)
    return 0


def _fail(message: str, code: int) -> int:
    _tell(message)
    return code


def _tell(message: str) -> None:
    print(f"alphamp: {message}", file=sys.stderr)
