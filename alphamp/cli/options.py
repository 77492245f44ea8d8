"""The options that several commands share."""

import textwrap
from argparse import BooleanOptionalAction
from pathlib import Path
from typing import Any

from alphamp.cli import values
from alphamp.cli.parsing import Parser

LIST = "A,B,C, or FIRST:LAST:COUNT"
FORMATS = ("table", "json", "csv", "tsv")


def command(commands: Any, name: str, module: str, summary: str, text: str, *uses: str) -> Parser:
    """A command that the function `run` of a module of this package carries out."""
    parser = commands.add_parser(
        name,
        help=summary,
        description=textwrap.fill(text, 78),
        epilog="\n".join(["examples:", *(f"  alphamp {name} {use}".rstrip() for use in uses)]),
    )
    parser.set_defaults(module=module, format=None, output=None, plot=None)
    return parser


def add_output(parser: Parser, picture: str, formats: tuple[str, ...] = FORMATS) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--format", choices=formats, type=str.lower, help="default: by --output's name, or table")
    add("-o", "--output", metavar="FILE", type=Path, help="save the answer instead of printing it")
    add("--plot", metavar="FILE", type=Path, help=f"draw {picture}: .png, .svg or .pdf")


def add_model(parser: Parser, evidence: str = "one sample") -> None:
    add = parser.add_argument
    parser.usage = "%(prog)s MODEL [options]"
    add(
        "model", metavar="MODEL", help=".uai, .fg, .bif, .xmlbif or .alist, plain or with .gz added"
    )
    add("--evidence", metavar="FILE", help=f"UAI evidence, .csv, .tsv or .npy; {evidence}")
    add(
        "--observe",
        metavar="VARIABLE=STATE",
        type=values.observation,
        action="append",
        default=[],
        help="fix a variable, by names or by numbers from 0; may be repeated",
    )


def add_ignore(parser: Any, what: str) -> None:
    text = f"{what}; may be repeated"
    parser.add_argument("--ignore", metavar="COLUMN", action="append", default=[], help=text)


def add_sheet(parser: Parser) -> None:
    title, text = "reading a sheet", "These are worked out from the file where it is unambiguous."
    group = parser.add_argument_group(title, text)
    add = group.add_argument
    add("--header", action=BooleanOptionalAction, help="whether the first row names the columns")
    add("--labels", action=BooleanOptionalAction, help="whether the first column names the rows")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, '.' or ','")
    add_ignore(group, "a column to leave out")


def add_max_steps(parser: Parser, what: str = "a solve") -> None:
    text = f"when {what} gives up"
    parser.add_argument("--max-steps", metavar="N", type=values.count(0), help=text)


def add_max_memory(parser: Parser, what: str, default: str = "4") -> None:
    text = f"for {what}; default {default}"
    parser.add_argument(
        "--max-memory", metavar="GIB", type=values.gibibytes, default=default, help=text
    )


def add_betas(parser: Any, what: str) -> None:
    text = f"{what}: one number, {LIST} in equal ratios"
    parser.add_argument("--beta", "--betas", metavar="LIST", type=values.betas, help=text)


def add_clusters(parser: Parser, text: str, *, required: bool = False) -> None:
    parser.add_argument(
        "-k", "--clusters", metavar="K", type=values.count(1), required=required, help=text
    )


def add_unit(parser: Parser) -> None:
    text = "of information; default nats"
    parser.add_argument(
        "--unit", choices=("nats", "bits"), type=str.lower, default="nats", help=text
    )


def add_seed(parser: Parser) -> None:
    text = "changes the random starts; default 0"
    parser.add_argument("--seed", metavar="N", type=values.count(0), default=0, help=text)
