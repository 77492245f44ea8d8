"""Several devices and several processes, against one device. The checks are in `meshed.py`."""

import contextlib
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from alphamp.graph.dealing import dealt_factors
from tests import meshed


def outputs_of(*argument_lists):
    """What each of some simultaneous processes printed."""
    with contextlib.ExitStack() as stack:
        logs = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in argument_lists]
        processes = []
        for arguments, log in zip(argument_lists, logs, strict=True):
            command = [sys.executable, "-m", "tests.meshed", *map(str, arguments)]
            root = Path(__file__).parents[1]
            processes.append(subprocess.Popen(command, stdout=log, stderr=log, cwd=root))
            stack.callback(processes[-1].kill)
        for process, log in zip(processes, logs, strict=True):
            process.wait(timeout=400)
            log.seek(0)
        return [log.read() for log in logs]


@pytest.fixture(scope="module")
def one_process():
    return outputs_of([])[0]


@pytest.fixture(scope="module")
def two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return outputs_of([port, 0], [port, 1])


@pytest.mark.parametrize("name", [check.__name__ for check in meshed.ONE_PROCESS])
def test_on_four_devices(name, one_process):
    assert name in one_process.splitlines(), one_process[-3000:]


@pytest.mark.parametrize("name", [check.__name__ for check in meshed.TWO_PROCESSES])
def test_on_two_processes(name, two_processes):
    for output in two_processes:
        assert name in output.splitlines(), output[-3000:]


@pytest.mark.parametrize(("count", "devices"), [(1, 4), (5, 4), (8, 4), (17, 3), (9, 8)])
def test_a_repeated_factor_lies_where_its_original_does(count, devices):
    factors = dealt_factors(count, devices)
    np.testing.assert_array_equal(factors.ravel()[:count], np.arange(count))
    is_repeat = np.arange(factors.size).reshape(factors.shape) >= count
    assert (factors == factors[0])[is_repeat].all()
