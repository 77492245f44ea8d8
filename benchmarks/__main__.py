"""python -m benchmarks [SUITE ..] [--data FOLDER]: Markdown tables, on JAX's default device."""

import argparse
import json
from pathlib import Path

import jax

from benchmarks import (
    chains,
    codes,
    commands,
    decoding,
    devices,
    divergences,
    engine,
    exact,
    gaussian,
    gradients,
    information,
    learning,
    logic,
    many_graphs,
    real_models,
    scale,
    segmentation,
    stereo,
    workloads,
)
from benchmarks.features import table
from benchmarks.recording import printed_tables


def main() -> None:
    def with_data(report):
        return lambda: report(args.data) if args.data else print("Needs --data.")

    def with_workloads(report):
        return lambda: report(workloads.engine_workloads(args.data, args.scale, args.models))

    suites = {
        "features": lambda: table.report(args.only, args.json, args.markdown, args.seed, args.full),
        "engine": with_workloads(engine.report),
        "convergence": with_workloads(engine.report_convergence),
        "scale": scale.report,
        "devices": devices.report,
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
    parser.add_argument("--json", type=Path, help="where to write the figures")
    features = parser.add_argument_group("features")
    features.add_argument("--only", nargs="+", default=[], help="rows or sections to measure")
    features.add_argument("--markdown", type=Path, help="where to write the manual's page")
    features.add_argument("--seed", type=int, default=0, help="of the random inputs")
    features.add_argument("--full", action="store_true", help="every interface of every row")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(suites):
        parser.error(f"unknown suites {sorted(unknown)}; choose from {list(suites)}")

    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    printed = {}
    for name in args.suites or suites:
        print(f"\n## {name}\n")
        if name == "features":
            suites[name]()
        else:
            printed[name] = printed_tables(suites[name])
    if args.json and printed:
        kept = json.loads(args.json.read_text()) if args.json.exists() else table.environment()
        kept["suites"] = kept.get("suites", {}) | printed
        args.json.write_text(json.dumps(kept, indent=1) + "\n")


if __name__ == "__main__":
    main()
