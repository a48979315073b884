import socket
import sys

import psutil
import pytest

from autoops.base.report_builder import ReportBuilder
from autoops.errors import ConfigError
from autoops.host import attribution, network
from autoops.host.network import NetworkLink
from autoops.model import Status
from autoops.tools.network import grace_periods, ports
from autoops.tools.network.check import NetworkCheck, accept_subject
from autoops.tools.network.socket_owners import SocketOwner
from autoops.tools.network.traffic import TrafficMonitor
from tests.support.checks import (
    get_finding,
    is_healthy,
    spawn_script,
    subscribe_check,
    wait_for_finding,
)
from tests.support.platforms import skip_on_wine
from tests.support.polling import wait_until
from tests.tools.network.support import LISTEN_SCRIPT


@pytest.fixture
def zero_grace_period(monkeypatch):
    """Report loopback listeners immediately, because the tests listen only on loopback."""
    monkeypatch.setattr(grace_periods, "LOOPBACK_GRACE_S", 0)


@pytest.fixture
def network_check(instance, monkeypatch, zero_grace_period):
    monkeypatch.setattr(ports, "MAX_FINDING_COUNT", 1000)  # other tests open ports too
    check = subscribe_check(NetworkCheck(instance.open_context("")))
    check.run_check()
    return check


def test_new_listener_is_reported_until_closed(instance, network_check):
    process, port = spawn_script(instance, LISTEN_SCRIPT, instance.directory)
    finding = get_finding(network_check.run_check(), f"port {port}/tcp")
    psutil_process = psutil.Process(process.pid)
    assert (finding.kind, finding.severity) == ("new_port", Status.WARNING)
    assert finding.evidence == {
        "port": int(port),
        "address": "127.0.0.1",
        "pid": process.pid,
        "process": psutil_process.name(),
        "user": psutil_process.username(),
        "units": [unit] if (unit := attribution.get_unit(process.pid)) else [],
    }
    process.kill()
    process.wait()
    assert is_healthy(network_check.run_check(), f"port {port}/tcp")


@pytest.mark.parametrize("is_scheduled", [False, True])
def test_loopback_listener_is_reported_after_grace_period(
    instance, clock, monkeypatch, is_scheduled
):
    monkeypatch.setattr(ports, "MAX_FINDING_COUNT", 1000)
    ctx = instance.open_context("", clock=clock)
    check = subscribe_check(NetworkCheck(ctx))
    check.run_check()
    _, port = spawn_script(instance, LISTEN_SCRIPT, instance.directory)
    is_reported = []
    for elapsed_s in (0, 20, 40):
        clock.sleep(elapsed_s)
        report = (NetworkCheck(ctx) if is_scheduled else check).run_check()
        is_reported.append(bool(get_finding(report, f"port {port}/tcp")))
    assert is_reported == [False, False, True]


def test_non_loopback_port_has_no_grace_period(instance, monkeypatch):
    check = NetworkCheck(instance.open_context(""))
    check.run_check()
    sockets = [
        network.ListeningSocket("tcp", 8401, address, 1, 0)
        for address in ("127.0.0.1", "192.0.2.1")
    ]
    monkeypatch.setattr(network, "list_listeners", lambda: sockets)
    monkeypatch.setattr(
        ports,
        "find_owners",
        lambda _, new_sockets: dict.fromkeys(new_sockets, SocketOwner(None, "ann", False, "")),
    )
    assert get_finding(check.run_check(), "port 8401/tcp").evidence["address"] == "192.0.2.1"


@pytest.mark.parametrize("subject", ["port {}/tcp", "{}", " Port {}/TCP", "{}/tcp", "ports"])
def test_port_accepted_by_other_process_clears_on_next_run(instance, network_check, subject):
    _, port = spawn_script(instance, LISTEN_SCRIPT, instance.directory)
    assert accept_subject(instance.open_context(write=False), subject.format(port))
    assert get_finding(network_check.run_check(), f"port {port}/tcp")
    assert accept_subject(instance.open_context(), subject.format(port))
    assert is_healthy(network_check.run_check(), f"port {port}/tcp")


@pytest.mark.parametrize("subject", ["/etc/ssh", "70000", "firewall", "link nowhere0", ""])
def test_accept_unrelated_subject_returns_none(instance, subject):
    assert accept_subject(instance.open_context(""), subject) is None


@pytest.mark.usefixtures("zero_grace_period")
def test_accepted_ports_persist_across_restart(instance, monkeypatch):
    monkeypatch.setattr(ports, "MAX_FINDING_COUNT", 1000)
    _, old_port = spawn_script(instance, LISTEN_SCRIPT, instance.directory, "old")
    NetworkCheck(instance.open_context("")).run_check()
    _, new_port = spawn_script(instance, LISTEN_SCRIPT, instance.directory, "new")
    report = NetworkCheck(instance.open_context()).run_check()
    assert is_healthy(report, f"port {old_port}/tcp")
    assert get_finding(report, f"port {new_port}/tcp")


@skip_on_wine("it hands out Linux's ephemeral ports")
def test_acceptance_follows_ephemeral_port_restart_but_not_second_process(instance, network_check):
    first_process, port = spawn_script(instance, LISTEN_SCRIPT, instance.directory)
    accept_subject(instance.open_context(), port)
    first_process.kill()
    first_process.wait()
    _, restarted_port = spawn_script(instance, LISTEN_SCRIPT, instance.directory)
    assert is_healthy(network_check.run_check(), f"port {restarted_port}/tcp")
    _, second_port = spawn_script(instance, LISTEN_SCRIPT, instance.directory)
    assert get_finding(network_check.run_check(), f"port {second_port}/tcp")


def test_dashboard_port_is_always_expected(instance, network_check):
    _, configured_port = spawn_script(instance, LISTEN_SCRIPT, instance.directory)
    _, option_port = spawn_script(instance, LISTEN_SCRIPT, "autoops", "web")
    report = NetworkCheck(instance.open_context(f"[web]\nport = {configured_port}")).run_check()
    assert is_healthy(report, f"port {configured_port}/tcp")
    assert is_healthy(report, f"port {option_port}/tcp")


@skip_on_wine("it hands out Linux's ephemeral ports")
def test_udp_server_is_reported_and_udp_client_is_ignored(network_check):
    with socket.socket(type=socket.SOCK_DGRAM) as client, socket.socket(type=client.type) as server:
        client.bind(("127.0.0.1", 0))
        server_port = client.getsockname()[1] % 1000 + network.get_ephemeral_ports().start - 1000
        server.bind(("127.0.0.1", server_port))
        report = network_check.run_check()
        assert get_finding(report, f"port {server_port}/udp")
        assert is_healthy(report, f"port {client.getsockname()[1]}/udp")


@pytest.mark.usefixtures("zero_grace_period")
def test_many_new_ports_are_capped_with_overflow_finding(instance):
    check = NetworkCheck(instance.open_context(""))
    check.run_check()
    spawn_script(
        instance,
        "import socket\nheld = [socket.create_server(('127.0.0.1', 0)) for _ in range(60)]",
    )
    report = check.run_check()
    assert len(report.findings) == ports.MAX_FINDING_COUNT + 1
    assert get_finding(report, "ports")


@pytest.mark.skipif(sys.platform != "linux", reason="compares two Linux interfaces")
def test_proc_net_fallback_returns_same_listeners():
    from autoops.host.linux import listeners

    with socket.create_server(("127.0.0.1", 0)) as server:
        [listener] = (s for s in network.list_listeners() if s.port == server.getsockname()[1])
        assert listener in listeners._read_proc_tables("tcp")


def test_target_is_probed_at_interval_and_query_is_hidden(instance, clock, receiver):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        reachable_url, unreachable_url = (
            f"http://127.0.0.1:{s.getsockname()[1]}/" for s in (receiver.socket, closed_socket)
        )
        ctx = instance.open_context(
            f"[network]\ntargets = ['{reachable_url}', '{unreachable_url}?token=hush']", clock=clock
        )
        check = subscribe_check(NetworkCheck(ctx))
        assert f"{unreachable_url} (target 2)" in check.run_check().pending
        finding = wait_for_finding(check, f"{unreachable_url} (target 2)")
        assert "connection refused" in finding.summary
        assert "hush" not in str(check.run_check())
        wait_until(lambda: is_healthy(check.run_check(), reachable_url))
        assert receiver.get_request_count == 1
        clock.sleep(30)
        wait_until(lambda: check.run_check() and receiver.get_request_count == 2)


@pytest.mark.parametrize(
    ("target", "expected_hint"),
    [("example.org", "tcp://"), ("tcp://db", "port"), ("http://a:b@c", "password")],
)
def test_invalid_target_raises_config_error_with_hint(instance, target, expected_hint):
    with pytest.raises(ConfigError, match=expected_hint):
        instance.open_context(f"[network]\ntargets = ['{target}']")


@pytest.mark.parametrize("is_scheduled", [False, True])
def test_link_error_rate_uses_deltas_and_handles_counter_reset(instance, clock, is_scheduled):
    ctx = instance.open_context("", clock=clock)
    traffic = TrafficMonitor(ctx)

    def run_check(packet_count, error_count):
        builder = ReportBuilder("network", clock.now(), None if is_scheduled else lambda: None)
        link = NetworkLink(True, True, 60 * packet_count, 0, packet_count, error_count)
        (TrafficMonitor(ctx) if is_scheduled else traffic).run_check(builder, {"eth0": link})
        clock.sleep(60)
        return [f.kind for f in builder.findings], builder.samples.get("net_rx_bytes_per_s")

    assert run_check(1000, 900) == ([], None)
    assert run_check(9000, 903) == ([], 8000)
    assert run_check(10, 0) == ([], None)
    assert run_check(1010, 100) == (["link_errors"], 1000)
    assert run_check(2010, 100) == ([], 1000)
