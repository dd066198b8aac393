# SPDX-License-Identifier: Apache-2.0
import collections

import pytest

pytest.register_assert_rewrite("tests.faults.injectors", "tests.faults.stages")

from tests.faults import stages  # noqa: E402


def pytest_addoption(parser):
    for name, default, meaning in (
        ("--faults", 14, "faults to inject into each wiring"),
        ("--cycles", 100, "plug and unplug cycles for each wiring"),
        ("--examples", 3, "runs of the state machine for each wiring"),
        ("--seed", 1, "seed of the random choices"),
    ):
        parser.addoption(name, type=int, default=default, help=meaning)


def pytest_terminal_summary(terminalreporter):
    """Print what the tests counted, for each and in all."""
    totals = collections.Counter()
    for report in terminalreporter.getreports("passed"):
        if counts := dict(report.user_properties):
            terminalreporter.write_line(f"{report.head_line}: {counts}")
            totals.update({k: v for k, v in counts.items() if type(v) is int})
    for name, total in sorted(totals.items()):
        terminalreporter.write_line(f"{total:9} {name}")


@pytest.fixture
def seed(request):
    """Differs for each wiring, so that together they try more."""
    return f"{request.config.getoption('seed')} {request.node.name}"


@pytest.fixture(params=stages.STAGES)
def stage(request, network):
    with stages.STAGES[request.param]() as made:
        yield made
