"""`alphamp convert`."""

from argparse import Namespace

from alphamp.cli.observations import observed_model
from alphamp.cli.progress import Progress
from alphamp.io.files import write


def run(arguments: Namespace, progress: Progress) -> None:
    graph = observed_model(arguments)
    progress.stage("writing")
    write(graph, arguments.converted)
