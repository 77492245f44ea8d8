"""`alphamp convert`."""

from argparse import Namespace

import jax

from alphamp.cli.observations import observed
from alphamp.io.files import read, write


def run(arguments: Namespace) -> None:
    with jax.enable_x64(True):  # so that no digit of the file is lost
        graph = observed(read(arguments.model, arguments.evidence), arguments.observe)
        write(graph, arguments.output)
