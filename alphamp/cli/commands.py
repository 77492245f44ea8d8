"""Every command's arguments and help. Nothing here imports JAX or NumPy."""

from argparse import BooleanOptionalAction
from typing import Any

from alphamp import __version__
from alphamp.cli import options, values
from alphamp.cli.parsing import Parser
from alphamp.cli.table_commands import add_bottleneck, add_cluster, add_rate_distortion

_EPILOG = """\
Start with 'alphamp demo'. 'alphamp COMMAND --help' has options and examples.

exit codes:
  0    success
  1    no convergence, or impossible evidence
  2    a bad file or option
  3    matplotlib is missing, or memory ran out
  70   a bug in alphamp
  130  interrupted"""


def build_parser() -> Parser:
    about = "Inference on graphical models, rate-distortion, the bottleneck and clustering."
    parser = Parser(prog="alphamp", description=about, epilog=_EPILOG)
    parser.add_argument("--version", action="version", version=f"alphamp {__version__}")
    commands = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", required=True
    )
    on_models = _add_infer, _add_sweep, _add_describe, _add_convert
    for add in (*on_models, add_rate_distortion, add_bottleneck, add_cluster, _add_demo):
        add(commands)
    return parser


def _add_infer(commands: Any) -> None:
    infer = options.command(
        commands,
        "infer",
        "inference",
        "marginals, log Z or the most probable assignment",
        "The marginals and log Z of a model, or its most probable assignment. The answer is exact "
        "if that fits the budget, and the output says whether it is.",
        "alarm.bif --observe HR=LOW --plot marginals.png",
        "alarm.bif --evidence patients.csv --ignore name -o answers.csv",
        "grid.uai --alpha 0.5 --task pr --format json",
    )
    options.add_model(infer, "each sample is solved")
    options.add_ignore(infer, "a column of the evidence that is no variable")
    infer.add_argument(
        "--method",
        choices=("auto", "exact", "bp", "mf", "trw"),
        type=str.lower,
        help="the best that the budget allows (the default), the junction tree, belief "
        "propagation, mean field, or tree-reweighted BP",
    )
    infer.add_argument(
        "--alpha", metavar="A", type=float, help="fractional BP: 0 is mean field, 1 is BP"
    )
    infer.add_argument(
        "--task",
        choices=("mar", "pr", "map"),
        type=str.lower,
        default="mar",
        help="marginals and log Z (the default), log Z alone, or the most probable assignment",
    )
    options.add_max_steps(infer, "bp, mf or trw")
    options.add_max_memory(infer, "auto and exact")
    infer.add_argument(
        "--max-seconds", metavar="S", type=values.amount, default=60.0, help="for auto; default 60"
    )
    options.add_output(infer, "the marginals", (*options.FORMATS, "uai"))


def _add_sweep(commands: Any) -> None:
    sweep = options.command(
        commands,
        "sweep",
        "sweeping",
        "log Z and the marginals' error at many alphas",
        "Message passing at many alphas at once: 0 is mean field, and 1 is belief propagation. "
        "The estimates stand beside the exact answer if that fits, and else beside bounds.",
        "grid.uai --plot sweep.png",
        "alarm.bif --observe HR=LOW --alphas 0.5,1,2 --format csv",
        "grid.uai --alphas -1:3:17",
    )
    options.add_model(sweep)
    sweep.add_argument(
        "--alphas",
        "--alpha",
        metavar="LIST",
        type=values.alphas,
        help=f"{options.LIST}; default 0:2:9, without 0 if the model has hard zeros",
    )
    sweep.add_argument(
        "--bounds",
        action=BooleanOptionalAction,
        help="whether to compute guaranteed bounds on log Z; by default, only where the "
        "exact answer does not fit",
    )
    options.add_max_steps(sweep)
    options.add_max_memory(sweep, "the exact answer", "0.25")
    options.add_output(sweep, "log Z against alpha")


def _add_describe(commands: Any) -> None:
    describe = options.command(
        commands,
        "describe",
        "description",
        "a model's size, width and cost of exact inference",
        "The size of a model, whether it has loops, and the width, operations and memory of its "
        "junction tree, given the evidence.",
        "alarm.bif --plot graph.svg",
        "grid.uai --evidence grid.uai.evid --format json",
    )
    options.add_model(describe)
    options.add_max_memory(describe, "exact inference")
    options.add_output(describe, "the factor graph")


def _add_convert(commands: Any) -> None:
    convert = options.command(
        commands,
        "convert",
        "conversion",
        "save a model in another format",
        "Save a model in another format, with the same distribution and names. Evidence is folded "
        "into it. BIF and XMLBIF hold only Bayesian networks, and alist only parity checks.",
        "alarm.bif.gz alarm.uai",
        "alarm.bif low.fg --observe HR=LOW",
    )
    options.add_model(convert)
    convert.usage = "%(prog)s MODEL OUTPUT [options]"
    convert.add_argument("converted", metavar="OUTPUT", help="its extension names the format")


def _add_demo(commands: Any) -> None:
    demo = options.command(
        commands,
        "demo",
        "demo",
        "sweep alpha on a built-in model",
        "Sweep alpha on a small Ising grid, beside the exact answer. It needs no file.",
        "--plot demo.png",
        "--save grid.uai",
    )
    demo.usage = "%(prog)s [options]"
    demo.add_argument("--save", metavar="MODEL", help="save the grid, to try other commands on")
    options.add_output(demo, "log Z against alpha")
