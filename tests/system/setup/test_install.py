import pytest

from tests.support.polling import wait_until

pytestmark = pytest.mark.host

CYCLES = ("monitoring", "daily-ops", "infra", "redteam")
FAST_SCHEDULE_CONFIG = """
    drills.scheduled = true
    schedule = { monitoring = "20s", daily_ops = "30s", infra = "* * * * *", redteam = "45s" }
"""
STATE_DIRECTORY = "/var/lib/autoops/state"


def snapshot_system(host):
    """Return every file outside the data directory, the accounts, and autoops's units."""
    return host.run_shell(r"""
        find /etc /opt /usr/local /var/lib/systemd/timers \
            \( -path /etc/autoops -o -name '*group-' -o -name '*shadow-' \) \
            -prune -o -printf '%p %m %u %g\n' | sort
        find /run -maxdepth 1 -name "autoops*"
        cat /etc/passwd /etc/group
        systemctl list-units --all --plain --no-legend 'autoops*'
    """).splitlines()


def list_units(host):
    return host.run_shell("cd /etc/systemd/system; ls -d autoops* || true").split()


def get_main_pid(host, unit="autoops"):
    return int(host.get_unit_property(unit, "MainPID"))


def add_user(host, name, *options):
    host.run("useradd", "--create-home", *options, name)


def list_cycles_run_since(host, since):
    return set(
        host.run_python(
            """
            import sys
            from autoops.context import open_context
            from autoops.host import paths
            from autoops.state.cycle_runs import get_last_run

            store = open_context(paths.get_system_home(), write=False).store
            since, *names = sys.argv[1:]
            print(*(n for n in names if (run := get_last_run(store, n)) and run.at > float(since)))
            """,
            since,
            *CYCLES,
        ).split()
    )


def test_init_discovers_services_without_false_findings(host):
    result = host.run_json("init")
    assert (result["services"], result["logs"][0]) == (["nginx"], "/var/log/nginx/*error.log")
    host.run("sed", "-i", "/try_files/d", "/etc/nginx/sites-available/default")
    host.run("systemctl", "restart", "nginx")
    host.run_cli("cycle", "monitoring", exit_code=None)
    host.run("curl", "--silent", "http://127.0.0.1/scanner[1-30].php")
    assert host.read_file("/var/log/nginx/error.log").count("[error]") == 30
    checks = host.run_json("check", exit_code=None)["checks"]
    assert [checks[name]["status"] for name in ("services", "logs", "files")] == ["OK"] * 3


@pytest.mark.timeout(600)
@pytest.mark.parametrize("options", [(), ("--cycles",)], ids=["daemon", "timers"])
def test_cycles_run_after_reboot_and_uninstall_retains_only_data(host, options):
    host.write_config(FAST_SCHEDULE_CONFIG)
    initial_snapshot = snapshot_system(host)
    host.run_cli("install", *options)
    paths = [f"/etc/systemd/system/{unit}" for unit in list_units(host)]
    assert host.run("systemd-analyze", "verify", *paths).stderr == ""

    host.reboot()
    boot_time = host.get_output("date", "+%s")
    expected = set(CYCLES) if options else set(CYCLES) - {"monitoring"}
    wait_until(lambda: list_cycles_run_since(host, boot_time) >= expected, 400)
    diagnostics = host.run_json("doctor")["probes"]["scheduling"]
    assert {diagnostic["severity"] for diagnostic in diagnostics} == {"OK"}, host.run_cli(
        "status"
    ).stdout + host.get_output("journalctl", "-u", "autoops-*", "-n", "80")

    host.run_cli("uninstall")
    assert snapshot_system(host) == initial_snapshot
    assert host.run("pgrep", "-f", "python", exit_code=None).stdout == ""
    assert (
        host.get_output("stat", "-c", "%a %G", STATE_DIRECTORY, f"{STATE_DIRECTORY}/autoops.db")
        == "700 root\n600 root"
    )
    assert "uninstall" in host.run_cli("audit").stdout
    assert "not installed" in host.run_cli("uninstall").stdout


def test_systemd_watchdog_restarts_only_hung_daemon(host):
    host.write_file(
        "/etc/systemd/system/autoops.service.d/quick.conf", "[Service]\nWatchdogSec=10\n"
    )
    host.run_cli("install")
    assert "WatchdogSec=60" in host.read_file("/etc/systemd/system/autoops.service")
    frozen_pid = get_main_pid(host)
    host.run("sleep", 12)
    assert get_main_pid(host) == frozen_pid
    host.run("kill", "-STOP", frozen_pid)
    wait_until(lambda: get_main_pid(host) not in (0, frozen_pid))
    wait_until(lambda: host.get_unit_property("autoops", "ActiveState") == "active")
    assert not host.path_exists(f"/proc/{frozen_pid}")


def test_daemon_shares_mount_namespace_and_restart_keeps_commands_running(host):
    host.write_config("""
        service = [{ name = "nginx" }, { name = "a", command = ["sleep", "987"], user = "nobody" }]
    """)
    host.run_cli("install")
    mount_namespaces = host.get_output(
        "readlink", "/proc/1/ns/mnt", f"/proc/{get_main_pid(host)}/ns/mnt"
    ).split()
    assert mount_namespaces[0] == mount_namespaces[1]
    worker_pid = wait_until(
        lambda: host.get_output("pgrep", "-u", "nobody", "-x", "sleep", exit_code=None)
    )
    killed_pid = get_main_pid(host, "nginx")
    host.run("kill", "-KILL", killed_pid)
    wait_until(lambda: get_main_pid(host, "nginx") not in (0, killed_pid))

    host.write_file("/etc/autoops/autoops.toml", "a broken [edit", 0o600)
    host.run("systemctl", "restart", "autoops")
    assert host.get_output("pgrep", "-u", "nobody", "-x", "sleep") == worker_pid
    host.run_cli("uninstall")
    assert list_units(host) == []


def test_drills_pass_against_installed_service(host):
    host.run_cli("install")
    faults = "stress_cpu stress_memory fill_disk kill_service tamper_files inject_log_errors"
    assert [drill["outcome"] for drill in host.run_json("drill", *faults.split())] == ["passed"] * 6


def test_install_rejects_paths_writable_by_other_user(host):
    add_user(host, "dev")
    host.run_shell("""
        mkdir -p /srv/loose /srv/linked /srv/script
        install -m 666 /dev/null /srv/loose/autoops.toml
        ln -s /home/dev/autoops.toml /srv/linked/autoops.toml
        touch /home/dev/job.py
        echo 'service = [{ name = "a", command = ["python3", "/home/dev/job.py"] }]' \
            > /srv/script/autoops.toml
    """)
    initial_snapshot = snapshot_system(host)
    for home, reason in {
        "/home/dev/ops": "/home/dev belongs to",
        "/tmp/ops": "every user can write in /tmp",
        "/srv/loose": "chmod go-w /srv/loose/autoops.toml",
        "/srv/linked": "/home/dev belongs to",
        "/srv/script": "/home/dev belongs to",
    }.items():
        assert reason in host.run_cli("--home", home, "install", exit_code=1).stdout
        assert not host.path_exists(f"{home}/state")
    assert "sudo" in host.run_cli("install", user="dev", exit_code=1).stdout
    assert snapshot_system(host) == initial_snapshot


def test_install_dry_run_prints_units_without_changes(host):
    initial_snapshot = snapshot_system(host)
    assert "Persistent=true" in host.run_cli("install", "--cycles", "--dry-run").stdout
    result = host.run_json("install", "--cycles", "--lead", "claude", "--dry-run")
    assert list(result["jobs"]) == ["monitoring", "daily-ops", "infra"]
    assert "--lead claude" in result["definitions"]["/etc/systemd/system/autoops-infra.service"]
    assert snapshot_system(host) == initial_snapshot
    assert not host.path_exists("/var/lib/autoops")


def test_install_preserves_unmanaged_unit_and_group(host):
    unit = "/etc/systemd/system/autoops.service"
    host.write_file(unit, "[Service]\nExecStart=/bin/true\n")
    host.run("groupadd", "autoops")
    initial_snapshot = snapshot_system(host)
    assert "not written by autoops" in host.run_cli("install", exit_code=1).stdout
    host.run_cli("install", "--cycles")
    host.run_cli("uninstall")
    assert snapshot_system(host) == initial_snapshot


def test_install_mode_switch_removes_old_units_and_escapes_home(host):
    home = '/srv/o\'ps "50%h" $HOME ü\\'
    host.run_cli("--home", home, "install")
    assert f"\0{home}\0" in host.read_file(f"/proc/{get_main_pid(host)}/cmdline")
    host.run_cli("--home", home, "install", "--cycles")
    assert len(list_units(host)) == 6
    assert get_main_pid(host) == 0
    host.write_file(f"{home}/autoops.toml", 'schedule.infra = "2h"', 0o600)
    assert "no longer match" in host.run_cli("--home", home, "doctor").stdout
    host.run_cli("--home", home, "install")
    assert list_units(host) == ["autoops.service"]
    host.run("systemctl", "disable", "autoops")
    assert "will not start at boot" in host.run_cli("--home", home, "doctor", exit_code=1).stdout
    assert "removed" in host.run_cli("uninstall").stdout


def test_missed_timer_run_executes_once_after_reboot(host):
    host.write_config('schedule.infra = "0 3 1 1 *"')
    host.run_cli("install", "--cycles")
    assert "infra" not in list_cycles_run_since(host, 0)
    host.run("touch", "-d", "3 years ago", "/var/lib/systemd/timers/stamp-autoops-infra.timer")
    host.reboot()
    wait_until(lambda: "infra" in list_cycles_run_since(host, 0))
    assert host.get_output("journalctl", "-u", "autoops-infra").count("Starting autoops-infra") == 1


def test_group_member_reads_state_but_not_secrets(host):
    host.run_cli("init")
    host.run_cli("install")
    add_user(host, "member", "--groups", "autoops")
    add_user(host, "other")
    host.run(
        "cat", f"{STATE_DIRECTORY}/autoops.db", f"{STATE_DIRECTORY}/autoops.db-wal", user="member"
    )
    host.run("cat", f"{STATE_DIRECTORY}/autoops.db", user="other", exit_code=1)
    for secret in (f"{STATE_DIRECTORY}/private", "/etc/autoops/autoops.toml", "/var/log/autoops"):
        host.run("test", "-r", secret, user="member", exit_code=1)
    wait_until(lambda: "1 service healthy" in host.run_cli("status", user="member").stdout)
    assert "install autoops" in host.run_cli("audit", user="member").stdout
    assert "join the autoops group" in host.run_cli("incidents", user="other").stderr


def test_dashboard_runs_unprivileged_and_requires_token(host):
    host.write_config("web.port = 8400")
    host.run_cli("install", "--web")
    assert host.get_output("ps", "-o", "uid=", "-p", get_main_pid(host, "autoops-web")) != "0"
    curl_command = (
        "curl",
        "-s",
        "-o",
        "/dev/null",
        "-w",
        "%{http_code}",
        "http://127.0.0.1:8400/metrics",
    )
    assert host.get_output(*curl_command) == "401"
    token = host.read_file(f"{STATE_DIRECTORY}/web-token").strip()
    assert host.get_output(*curl_command, "-H", f"Authorization: Bearer {token}") == "200"
    assert host.run("systemd-analyze", "verify", "autoops-web.service").stderr == ""


def test_install_fails_when_service_cannot_start(host):
    host.write_config("web.port = 8400")
    host.start_process("python3", "-m", "http.server", "--bind", "127.0.0.1", "8400")
    assert "autoops-web.service exited" in host.run_cli("install", "--web", exit_code=1).stdout


def test_uninstall_during_drill_leaves_no_residue(host):
    # Run drills continuously, since some drills end before a poll can detect them.
    host.write_config('drills = { scheduled = true, cooldown = "0" }\nschedule.redteam = "1s"')
    host.run_cli("install")
    wait_until(lambda: host.get_output("ls", "/var/lib/autoops/drills", exit_code=None))
    host.run_cli("uninstall")
    assert host.get_output("ls", "/var/lib/autoops/drills", exit_code=None) == ""
    assert "autoops" not in host.read_file("/proc/mounts")
    assert host.run("pgrep", "-f", "python", exit_code=None).stdout == ""
