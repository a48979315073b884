import os
import sys

import pytest
from hypothesis import HealthCheck, settings

from autoops.home import Home
from tests.support.clock import FakeClock
from tests.support.container_engine import NO_ENGINE_ENVIRONMENT
from tests.support.instance import AutoopsInstance
from tests.support.platforms import IS_WINE, install_symlink_skip_hook
from tests.support.receiver import WebhookReceiver

pytest_plugins = ["tests.hosts.fixtures"]
if sys.platform == "win32":  # these modules import Linux-only code
    collect_ignore = [
        "host/test_on_calendar.py",
        "system/survival/test_kernel_readers.py",
        "system/survival/test_package_readers.py",
        "tools/files/test_packages.py",
        "tools/firewall/test_check.py",
        "tools/updates/test_check.py",
    ]

# Without cached bytecode, every command that a test starts would compile autoops again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

os.environ.update(NO_ENGINE_ENVIRONMENT)

install_symlink_skip_hook()

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=10 if IS_WINE else 100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def instance(tmp_path):
    """An autoops home in a temporary directory. Its processes are killed after the test."""
    autoops_instance = AutoopsInstance(Home.from_directory(tmp_path / "home"))
    yield autoops_instance
    autoops_instance.close()


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def receiver():
    with WebhookReceiver() as webhook_receiver:
        yield webhook_receiver
