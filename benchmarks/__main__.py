"""python -m benchmarks [SUITE ..] [--data FOLDER]: Markdown tables, on JAX's default device."""

import argparse
from pathlib import Path

import jax

from benchmarks import (
    chains,
    codes,
    commands,
    decoding,
    divergences,
    engine,
    exact,
    gaussian,
    gradients,
    information,
    learning,
    logic,
    many_graphs,
    pytorch,
    real_models,
    segmentation,
    stereo,
    workloads,
)


def main() -> None:
    def with_data(report):
        return lambda: report(args.data) if args.data else print("Needs --data.")

    suites = {
        "engine": lambda: engine.report(
            workloads.engine_workloads(args.data, args.scale, args.models)
        ),
        "gradients": lambda: gradients.report(args.scale),
        "graphs": lambda: many_graphs.report(args.peer_graphs),
        "models": with_data(real_models.report),
        "exact": with_data(exact.report_models),
        "evidence": with_data(exact.report_rows),
        "chains": chains.report,
        "decoding": with_data(decoding.report),
        "learning": lambda: learning.report(args.data),
        "codes": with_data(codes.report),
        "checks": with_data(codes.report_learning),
        "stereo": with_data(stereo.report),
        "segmentation": segmentation.report,
        "logic": logic.report,
        "commands": with_data(commands.report),
        "information": with_data(information.report),
        "annealing": information.report_annealing,
        "pytorch": pytorch.report,
        "gaussian": lambda: gaussian.report(args.gpy_python),
        "divergences": divergences.report,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"of {list(suites)}; default all"
    )
    parser.add_argument("--data", type=Path, help="the folder of public models")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every side length")
    parser.add_argument("--models", nargs="+", default=workloads.UAI_MODELS, help="UAI model names")
    parser.add_argument("--peer-graphs", type=int, default=32, help="how many graphs PGMax solves")
    parser.add_argument("--gpy-python", help="an interpreter that has GPy")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(suites):
        parser.error(f"unknown suites {sorted(unknown)}; choose from {list(suites)}")

    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    for name in args.suites or suites:
        print(f"\n## {name}\n")
        suites[name]()


if __name__ == "__main__":
    main()
