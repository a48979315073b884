"""Controls systemd units and the daemon in a disposable host."""

from tests.support.instance import build_checks_config
from tests.support.polling import wait_until


def start_daemon(host, toml):
    host.write_config(build_checks_config("services") + toml)
    pid = host.start_process("autoops", "run")
    readiness_script = """
        import time
        from autoops.context import open_store
        from autoops.host.paths import get_system_home
        from autoops.state.heartbeat import get_last_heartbeat
        def is_ready():
            heartbeat = get_last_heartbeat(open_store(get_system_home(), write=False))
            return heartbeat and heartbeat.ready
        while not is_ready():
            time.sleep(0.1)
    """
    host.run_python(readiness_script, timeout_s=60)
    return pid


def wait_for_incident(host, subject, *expected_states):
    def find_latest_incident():
        incidents = [i for i in host.run_json("incidents") if i["subject"] == subject]
        newest = max(incidents, key=lambda i: i["opened_at"], default=None)
        return newest and newest["state"] in expected_states and newest

    return wait_until(find_latest_incident, 40)


def install_unit(host, name, service_section):
    host.write_file(f"/etc/systemd/system/{name}.service", f"[Service]\n{service_section}\n")
    host.run("systemctl", "daemon-reload")


def kill_unit(host, name, signal="KILL"):
    pid = host.get_unit_property(name, "MainPID")
    assert pid != "0"
    host.run("sh", "-c", f"kill -{signal} {pid}")
    return pid


def get_service_states(host):
    report = host.run_json("check", exit_code=None)
    return {s["name"]: s["state"] for s in report["checks"]["services"]["services"]}, report
