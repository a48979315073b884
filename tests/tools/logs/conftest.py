import pytest

from autoops.host import systemlog
from tests.tools.logs.support import LogFixture


@pytest.fixture(autouse=True)
def _no_journal(monkeypatch):
    """Hide the journal of the test machine."""
    monkeypatch.setattr(systemlog, "read_events", lambda *_, **__: None)


@pytest.fixture
def log_fixture(instance, clock, tmp_path):
    fixture = LogFixture(instance, clock, tmp_path / "var")
    yield fixture
    for check in fixture.daemon_checks:
        check.close()
