"""Compares the Windows readings with those of psutil."""

import os
import socket
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from autoops.host import mounts, network, packages
from autoops.host.resources import ResourceReader
from tests.support.platforms import IS_WINDOWS, IS_WINE, requires_native_windows, requires_windows

if IS_WINDOWS:
    import winreg

pytestmark = requires_windows


def test_cpu_and_memory_match_psutil():
    resources, expected_times = ResourceReader(), psutil.cpu_times()
    times, (memory, swap) = resources.read_cpu_times(), resources.read_memory_and_swap()
    assert times.busy_s == pytest.approx(expected_times.user + expected_times.system, rel=0.05)
    assert memory.total_bytes == psutil.virtual_memory().total
    assert memory.percent == pytest.approx(psutil.virtual_memory().percent, abs=10)
    assert 0 <= swap.used_bytes <= swap.total_bytes


def test_system_drive_size_matches_psutil():
    drive = Path(os.environ["SYSTEMDRIVE"], "\\")
    assert mounts.get_mount_point(Path(os.environ["WINDIR"].lower())) == drive
    assert mounts.get_usage(drive).total_bytes == psutil.disk_usage(str(drive)).total


@pytest.mark.parametrize("protocol", ["tcp", "udp"])
@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_list_listeners_includes_socket_and_owner_pid(protocol, address):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    socket_type = socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM
    with socket.socket(family, socket_type) as server:
        try:
            server.bind((address, 0))
        except OSError:
            pytest.skip(f"this machine has no {address}")
        if protocol == "tcp":
            server.listen()
        expected = (protocol, address, server.getsockname()[1])
        [listener] = [
            s for s in network.list_listeners() if (s.protocol, s.address, s.port) == expected
        ]
    assert network.find_owner_pids([listener]) == {listener: [os.getpid()]}


@requires_native_windows("the Wine host has only loopback")
def test_links_match_psutil():
    counters, states = psutil.net_io_counters(pernic=True), psutil.net_if_stats()
    with closing(network.NetworkInterfaces()) as interfaces:
        links = interfaces.read_links()
    assert links.keys() & states.keys()
    for name in links.keys() & states.keys():
        assert links[name].is_up == states[name].isup
        assert links[name].sent_bytes == pytest.approx(counters[name].bytes_sent, abs=50e6)


@pytest.mark.skipif(not IS_WINE, reason="needs Wine: it writes to the machine's registry")
def test_recent_changes_include_new_uninstall_key():
    path, now = r"SOFTWARE\Microsoft\Windows\CurrentVersion\Uninstall\autoops-test", time.time()
    with winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
        winreg.SetValueEx(key, "DisplayName", 0, winreg.REG_SZ, "Shop 2.0")
    try:
        assert [change.subject for change in packages.list_recent_changes(now - 2)] == ["Shop 2.0"]
        assert not packages.list_recent_changes(now + 600)
    finally:
        winreg.DeleteKey(winreg.HKEY_LOCAL_MACHINE, path)
