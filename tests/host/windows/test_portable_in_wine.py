"""Runs the portable tests, and the tests of their Windows implementation, in the Wine host."""

import pytest

pytestmark = pytest.mark.wine

BATCHES = {
    "core": [
        *("tests/cli", "tests/config", "tests/store", "tests/skills/incident_response"),
        *("tests/test_guard.py", "tests/test_units.py", "tests/incidents/test_lifecycle.py"),
        *("tests/daemon/test_scheduler.py", "tests/host/test_commands.py"),
    ],
    "checks": [
        "tests/base",
        *(f"tests/tools/{n}" for n in ("health", "logs", "network", "plugins")),
    ],
    "files": ["tests/tools/files", "tests/tools/cleanup", "tests/host/test_trees.py"],
    "jobs": ["tests/tools/scheduled_jobs"],
    "backups": ["tests/tools/backups"],
    "windows": [f"tests/host/windows/test_{n}.py" for n in ("basics", "files", "host_metrics")],
}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("batch", BATCHES)
def test_portable_tests_pass_in_wine(wine, batch):
    assert " passed" in wine.run_pytest(*BATCHES[batch], timeout_s=880)
