"""Real units in a disposable host, under `autoops run`."""

import pytest

from tests.support.instance import build_checks_config
from tests.support.polling import wait_until
from tests.tools.services.systemd_support import (
    get_service_states,
    install_unit,
    kill_unit,
    start_daemon,
    wait_for_incident,
)

pytestmark = pytest.mark.host

NGINX_TOML = """
[[service]]
name = "nginx"
probe = "http://127.0.0.1/"
probe_interval = "300ms"
probe_timeout = "1s"
stable_for = "1s"
stop_timeout = "1s"
backoff = "100ms"
"""


def wait_until_restarted(host, name, old_pid):
    return wait_until(lambda: host.get_unit_property(name, "MainPID") not in ("0", old_pid), 30)


def manage_service(host, name, verb, interactive=True):
    script = """
        import sys
        from autoops.context import open_context
        from autoops.host.paths import get_system_home
        from autoops.model import Caller
        from autoops.skills.infra_review.services import manage_service
        ctx = open_context(get_system_home(), caller=Caller("test", sys.argv[3] == "True"))
        entry = manage_service(ctx, *sys.argv[1:3])
        print(entry.result, entry.detail)
    """
    return host.run_python(script, name, verb, interactive)


def test_killed_unit_is_restarted_and_clean_stop_is_not(host):
    start_daemon(host, NGINX_TOML)
    wait_until_restarted(host, "nginx", kill_unit(host, "nginx"))
    assert "SIGKILL" in wait_for_incident(host, "nginx", "resolved")["summary"]
    wait_until_restarted(host, "nginx", kill_unit(host, "nginx", "TERM"))
    wait_for_incident(host, "nginx", "resolved")
    host.run("systemctl", "stop", "nginx")
    assert "was stopped" in wait_for_incident(host, "nginx", "escalated")["summary"]
    assert host.get_unit_property("nginx", "ActiveState") == "inactive"


def test_frozen_unit_is_restarted(host):
    start_daemon(host, NGINX_TOML)
    wait_until(lambda: "autoops" in host.read_file("/var/log/nginx/access.log"))
    old_pid = host.get_unit_property("nginx", "MainPID")
    host.run("systemctl", "kill", "--signal=STOP", "nginx")
    incident = wait_for_incident(host, "nginx", "resolved")
    assert incident["evidence"]["processes"][0]["state"].startswith("T")
    assert host.get_unit_property("nginx", "MainPID") not in ("0", old_pid)


@pytest.mark.parametrize("rollback", ["ask", "auto"])
def test_invalid_config_edit_is_rolled_back(host, rollback):
    start_daemon(host, f'{NGINX_TOML}config = ["/etc/nginx"]\nrollback = "{rollback}"')
    wait_until(lambda: host.run_shell("find /var/lib/autoops -name version.json"))
    good_config = host.read_file("/etc/nginx/nginx.conf")
    host.write_file("/etc/nginx/nginx.conf", good_config + "nonsense on;\n")
    host.run("systemctl", "restart", "nginx", exit_code=1)
    if rollback == "ask":
        awaiting_incident = wait_for_incident(host, "nginx", "awaiting_approval")
        assert "nonsense" in host.read_file("/etc/nginx/nginx.conf")
        host.run_cli("approve", awaiting_incident["id"])
    incident = wait_for_incident(host, "nginx", "resolved")
    assert "/etc/nginx/nginx.conf" in incident["summary"]
    assert "+nonsense on;" in incident["evidence"]["diff"]
    assert host.read_file("/etc/nginx/nginx.conf") == good_config
    assert host.get_unit_property("nginx", "ActiveState") == "active"


def test_crash_loop_escalates_with_last_error(host):
    script = "while test ! -e /broken; do sleep 0.1; done; echo FATAL: no db; sleep 0.3; exit 3"
    install_unit(host, "app", f"ExecStart=/bin/sh -c '{script}'")
    host.run("systemctl", "start", "app")
    start_daemon(
        host, '[[service]]\nname = "app"\nmax_restarts = 2\nbackoff = "100ms"\nstable_for = "2s"'
    )
    host.run("touch", "/broken")
    assert "FATAL: no db" in wait_for_incident(host, "app", "escalated")["summary"]
    host.run_shell("rm /broken; systemctl start app")
    wait_for_incident(host, "app", "resolved")
    wait_until_restarted(host, "app", kill_unit(host, "app"))


def test_systemd_auto_restart_causes_no_incident(host):
    install_unit(host, "app", "ExecStart=/bin/sleep 1000\nRestart=always\nRestartSec=2")
    host.run("systemctl", "start", "app")
    start_daemon(host, '[[service]]\nname = "app"')
    wait_until_restarted(host, "app", kill_unit(host, "app"))
    assert host.get_unit_property("app", "NRestarts") == "1"
    assert not [i for i in host.run_json("incidents") if i["subject"] == "app"]


def test_unit_events_resume_after_dbus_or_systemd_restart(host):
    install_unit(host, "app", "ExecStart=/bin/sleep 1000")
    host.run("systemctl", "start", "app")
    start_daemon(host, '[[service]]\nname = "app"\nbackoff = "10ms"')
    for systemctl_arguments in ("daemon-reexec", "restart dbus", "daemon-reload"):
        host.run_shell(f"systemctl {systemctl_arguments}; sleep 2")
        wait_until_restarted(host, "app", kill_unit(host, "app", "TERM"))


def test_unit_states_map_to_service_states(host):
    install_unit(host, "job", "Type=oneshot\nExecStart=/bin/true")
    install_unit(host, "lazy", "ExecStart=/bin/sleep 1000")
    install_unit(host, "java", "ExecStart=/bin/sh -c 'trap \"exit 143\" TERM; sleep 1000 & wait'")
    host.write_file("/etc/systemd/system/lazy.socket", "[Socket]\nListenStream=/run/lazy\n")
    host.run_shell("systemctl mask hidden; systemctl start lazy.socket job java; sleep 1")
    host.run("systemctl", "stop", "java")
    expected = {
        "job": "idle",
        "lazy": "idle",
        "java": "stopped",
        "hidden": "masked",
        "NGINX": "missing",
        "nginx.service": "running",
        "no such": "missing",
    }
    host.write_config(
        build_checks_config("services") + "".join(f'[[service]]\nname = "{n}"\n' for n in expected)
    )
    actual_states, report = get_service_states(host)
    assert actual_states == expected
    assert any('write "nginx"' in anomaly["summary"] for anomaly in report["anomalies"])


def test_manage_service_enforces_guard_policy(host):
    host.run_shell("ln -s /lib/systemd/system/dbus.service /etc/systemd/system/bus.service")
    host.run("systemctl", "daemon-reload")
    other_tables = '[[service]]\nname = "bus"\n[[service]]\nname = "systemd-journald"\n'
    start_daemon(host, f"{NGINX_TOML}restart_stopped = true\n{other_tables}")
    assert manage_service(host, "bus", "restart").startswith("refused bus is protected")
    assert manage_service(host, "systemd-journald", "stop").startswith("refused")
    assert "is not configured" in manage_service(host, "cron", "start")
    assert manage_service(host, "nginx", "stop", interactive=False).startswith("refused")
    assert manage_service(host, "nginx.service", "stop").startswith("done")
    assert manage_service(host, "nginx", "disable").startswith("done")
    assert manage_service(host, "nginx", "enable").startswith("done")
    assert get_service_states(host)[0]["nginx"] == "held"
    assert not [i for i in host.run_json("incidents") if i["subject"] == "nginx"]
    host.run("systemctl", "start", "nginx")
    old_pid = host.get_unit_property("nginx", "MainPID")
    host.run("systemctl", "stop", "nginx", exit_code=None)
    wait_until_restarted(host, "nginx", old_pid)


def test_restart_is_deferred_during_package_upgrade(host):
    start_daemon(host, NGINX_TOML)
    sed_expression = "/^Package: nginx-common$/,/^$/s/^Status: .*/Status: install ok unpacked/"
    host.run("sed", "-i", sed_expression, "/var/lib/dpkg/status")
    lock_script = (
        "import fcntl, time; fcntl.lockf(f := open('/var/lib/dpkg/lock', 'w'), 2);"
        " print(1, flush=True); time.sleep(99)"
    )
    dpkg_pid = host.start_process("python", "-c", lock_script)
    wait_until(
        lambda: (
            host.path_exists(f"/var/tmp/output.{dpkg_pid}") and host.read_process_output(dpkg_pid)
        )
    )
    old_pid = kill_unit(host, "nginx")
    wait_for_incident(host, "nginx", "open")
    assert host.get_unit_property("nginx", "ActiveState") == "failed"
    host.run_shell(f"kill {dpkg_pid}")
    wait_until_restarted(host, "nginx", old_pid)


def test_command_runs_in_own_scope_and_outlives_autoops_unit(host):
    command = '["sh", "-c", "setsid sleep 1000 & exec sleep 1001"]'
    table = f'[[service]]\nname = "w"\ncommand = {command}\nuser = "nobody"\ndirectory = "/"'
    host.write_config(build_checks_config("services") + table)
    host.run("systemd-run", "--unit=daemon", host.run_shell("command -v autoops"), "run")
    pid = wait_until(
        lambda: get_service_states(host)[1]["checks"]["services"]["services"][0]["pid"]
    )
    host.run("systemctl", "stop", "daemon")
    assert "/autoops-" in host.read_file(f"/proc/{pid}/cgroup")
    assert host.get_output("stat", "-c", "%U", f"/proc/{pid}") == "nobody"
    child_pid = host.read_file(f"/proc/{pid}/task/{pid}/children").strip()
    assert manage_service(host, "w", "stop").startswith("done")
    wait_until(
        lambda: not host.path_exists(f"/proc/{pid}") and not host.path_exists(f"/proc/{child_pid}")
    )


def test_restart_is_deferred_at_shutdown_and_boot_has_grace_period(host):
    autoops = host.run_shell("command -v autoops")
    install_unit(host, "app", "ExecStart=/bin/sleep 1000")
    install_unit(
        host,
        "witness",
        f"""Type=oneshot
        RemainAfterExit=yes
        ExecStart=-{autoops} check --json
        ExecStop=-{autoops} cycle monitoring
        StandardOutput=truncate:/var/tmp/witness
        [Unit]
        After=dbus.service
        [Install]
        WantedBy=multi-user.target""",
    )
    host.write_config(build_checks_config("services") + '[[service]]\nname = "app"')
    host.run_shell("systemctl enable --now witness; systemctl start app")
    kill_unit(host, "app")
    host.reboot()
    assert "SIGKILL" in wait_for_incident(host, "app", "open")["summary"]
    assert "restart" not in host.run_cli("audit").stdout
    assert "1 in transition" in host.read_file("/var/tmp/witness")
    assert "is not running" in get_service_states(host)[1]["anomalies"][0]["summary"]


def test_rollback_preserves_config_reloaded_by_signal(host):
    def write_site(name, body):
        host.write_file(f"/etc/nginx/sites-available/{name}", f"server {{ {body} }}\n")
        host.run_shell(f"ln -sf ../sites-available/{name} /etc/nginx/sites-enabled/")

    def count_versions():
        return int(host.run_shell("find /var/lib/autoops -name version.json | wc -l"))

    def fetch_shop():
        script = (
            "import urllib.request as r; print(r.urlopen('http://127.0.0.1:81').read().decode())"
        )
        return host.run_python(script).strip()

    start_daemon(host, f'{NGINX_TOML}config = ["/etc/nginx/sites-enabled"]\nrollback = "auto"')
    wait_until(count_versions)
    write_site("shop", "listen 81; return 200 shop;")
    host.run("nginx", "-s", "reload")
    wait_until(lambda: count_versions() > 1)
    write_site("shop", "listen 81; return 200 shop; nonsense on;")
    write_site("blog", "listen 82; return 200 blog;")
    host.run("systemctl", "restart", "nginx", exit_code=1)
    incident = wait_for_incident(host, "nginx", "resolved")
    assert "nonsense on" in incident["evidence"]["diff"]
    assert fetch_shop() == "shop"
    assert host.path_exists("/etc/nginx/sites-enabled/blog")
    host.run_cli("undo", incident["id"])
    assert "nonsense" in host.read_file("/etc/nginx/sites-enabled/shop")
