"""The arguments and help of the commands that read a table of numbers."""

from typing import Any

from alphamp.cli import options, values

_FILES = ".csv, .tsv or .npy"


def add_rate_distortion(commands: Any) -> None:
    parser = options.command(
        commands,
        "rate-distortion",
        "coding",
        "the rate-distortion curve of a source",
        "The least rate R(D) that reproduces a source within a mean distortion D. It gives the "
        "whole curve, or one point with its encoder.",
        "0.7,0.3 --unit bits --plot curve.png",
        "letters.csv --distortion costs.csv --target-rate 0.5",
        "readings.csv --samples",
    )
    parser.usage = "%(prog)s SOURCE [options]"
    parser.add_argument(
        "table",
        metavar="SOURCE",
        help=f"counts or probabilities: a list such as 0.7,0.3, or a {_FILES} file with one row "
        "or column of them, beside the symbols' names or values if they have any",
    )
    parser.add_argument("--counts", metavar="COLUMN", help="which column of SOURCE holds them")
    parser.add_argument(
        "--distortion",
        metavar="MEASURE",
        help="hamming (the default), squared, absolute, or a file with a row for each symbol and "
        "a column for each reproduction",
    )
    dials = parser.add_mutually_exclusive_group()
    options.add_betas(dials, "minus the curve's slope, in nats")
    add = dials.add_argument
    add("--target-distortion", metavar="D", type=values.amount, help="the distortion to allow")
    add("--target-rate", metavar="R", type=values.amount, help="the rate to spend, in --unit")
    points = values.count(2, values.MOST_POINTS)
    add("--points", metavar="N", type=points, default=17, help="on the whole curve; default 17")
    parser.add_argument(
        "--gap",
        metavar="G",
        type=values.amount,
        help="how far above R(D) a rate may be, in --unit; default 1e-7 nats, or 1e-4 for more "
        "than 64 reproductions",
    )
    parser.add_argument(
        "--samples",
        action="store_true",
        help="SOURCE holds samples of a continuous source, one a row; the distortion is squared",
    )
    options.add_clusters(parser, "with --samples, the most reproductions; default 32")
    options.add_unit(parser)
    options.add_max_steps(parser)
    options.add_sheet(parser)
    options.add_output(parser, "rate against distortion")


def add_bottleneck(commands: Any) -> None:
    parser = options.command(
        commands,
        "bottleneck",
        "compression",
        "the information bottleneck of a joint table",
        "Compress the rows X of a table into clusters T that keep what they say about the columns "
        "Y: minimise I(X;T) - beta I(T;Y). It gives the curve, or at one beta each row's cluster.",
        "counts.csv --plot plane.png",
        "counts.csv --beta 5 --clusters 4 -o clusters.csv",
        "survey.csv --pairs town party --method agglomerative -k 3",
    )
    parser.usage = "%(prog)s TABLE [options]"
    parser.add_argument("table", metavar="TABLE", help=f"counts or probabilities: {_FILES}")
    parser.add_argument(
        "--pairs",
        nargs=2,
        metavar=("X", "Y"),
        help="TABLE has a header and a record on each row; count these two columns' pairs",
    )
    parser.add_argument("--counts", metavar="COLUMN", help="with --pairs, each record's weight")
    parser.add_argument(
        "--method",
        choices=("iterative", "deterministic", "agglomerative"),
        type=str.lower,
        default="iterative",
        help="soft clusters (the default), hard ones, or a hierarchy, which has no beta",
    )
    options.add_betas(parser, "the price of relevance (default: a curve from 1 up)")
    options.add_clusters(
        parser, "the most clusters; default 64. For a hierarchy, where to cut it into clusters"
    )
    options.add_unit(parser)
    options.add_seed(parser)
    options.add_max_steps(parser, "an iterative solve")
    options.add_sheet(parser)
    options.add_output(parser, "the information plane")


def add_cluster(commands: Any) -> None:
    parser = options.command(
        commands,
        "cluster",
        "clustering",
        "cluster points by deterministic annealing",
        "Cluster points under squared distance, by cooling from one centre. The table shows the "
        "centres, CSV gives each point's cluster, and JSON has both.",
        "points.csv -k 3 --plot clusters.png",
        "customers.csv -k 5 --ignore postcode --standardise -o labels.csv",
    )
    parser.usage = "%(prog)s POINTS -k K [options]"
    parser.add_argument("table", metavar="POINTS", help=f"a point on each row: {_FILES}")
    options.add_clusters(parser, "how many clusters, at most", required=True)
    parser.add_argument(
        "--temperature",
        metavar="T",
        type=values.amount,
        default=0.0,
        help="stop here, with soft clusters; in units of squared distance",
    )
    parser.add_argument(
        "--standardise",
        "--standardize",
        action="store_true",
        help="give each column a variance of 1 first; use it if their units differ",
    )
    options.add_seed(parser)
    options.add_max_steps(parser)
    options.add_sheet(parser)
    options.add_output(parser, "the clusters and the tree of splits")
