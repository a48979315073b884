"""The fixtures that give a test a disposable host. Mark such a test `host` or `wine`."""

import itertools
import os
import re
from contextlib import closing, contextmanager

import psutil
import pytest

from tests.hosts import base, engines, linux, windows
from tests.hosts.engine_guest import EngineGuest
from tests.hosts.guest import LinuxGuest
from tests.hosts.wine_guest import WineGuest

_host_counter = itertools.count()


def create_machine(machine_type):
    """Return a `machine_type` named after this process. Destroy hosts left by killed test runs."""
    for directory in (base.CACHE_DIRECTORY / machine_type.kind / "hosts").glob("test-*"):
        owner_match = re.fullmatch(r"test-(\d+)-\d+", directory.name)
        if owner_match and not psutil.pid_exists(int(owner_match[1])):
            with base.lock_file(base.CACHE_DIRECTORY / "sweep.lock"):
                machine_type(directory.name).destroy()
    return machine_type(f"test-{os.getpid()}-{next(_host_counter)}")


@contextmanager
def boot_linux_host(writable=(), read_only=()):
    """Yield a booted `LinuxGuest`, for callers that share it or bind directories."""
    if reason := base.get_unavailable_reason(*linux.REQUIRED_TOOLS):
        pytest.skip(reason)
    with closing(LinuxGuest(create_machine(linux.LinuxMachine))) as guest:
        guest.machine.boot(writable, read_only)
        yield guest


@pytest.fixture
def host():
    """A fresh Debian machine with systemd, deleted when the test ends. See `LinuxGuest`."""
    with boot_linux_host() as guest:
        yield guest


@contextmanager
def boot_engine_host(machine_type=engines.DockerMachine):
    """Yield a booted `EngineGuest`, for callers that share it."""
    if reason := base.get_unavailable_reason(*engines.REQUIRED_TOOLS):
        pytest.skip(reason)
    with closing(EngineGuest(create_machine(machine_type))) as guest:
        guest.machine.boot()
        yield guest


@pytest.fixture
def docker_host():
    """A fresh Debian machine with Docker, deleted when the test ends. See `EngineGuest`."""
    with boot_engine_host(engines.DockerMachine) as guest:
        yield guest


@pytest.fixture
def podman_host():
    """A fresh Debian machine with Podman, deleted when the test ends. See `EngineGuest`."""
    with boot_engine_host(engines.PodmanMachine) as guest:
        yield guest


@pytest.fixture(params=["docker_host", pytest.param("podman_host", marks=pytest.mark.long)])
def engine_host(request):
    """Runs the test with `docker_host` and, among the `long` tests, with `podman_host`."""
    return request.getfixturevalue(request.param)


@contextmanager
def boot_wine_host(writable=(), read_only=()):
    """Yield a booted `WineGuest`, for fixtures that share it or bind directories."""
    if reason := base.get_unavailable_reason(*windows.REQUIRED_TOOLS):
        pytest.skip(reason)
    with closing(WineGuest(create_machine(windows.WindowsMachine))) as guest:
        guest.machine.boot(writable, read_only)
        yield guest


@pytest.fixture
def wine():
    """Windows Python under a fresh Wine, deleted when the test ends. See `WineGuest`."""
    with boot_wine_host() as guest:
        yield guest
