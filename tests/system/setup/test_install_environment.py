"""What works from the administrator's shell also works in the installed units."""

import os

import pytest

from autoops.errors import AutoopsError
from autoops.tools.installation import service_environment
from tests.support.instance import build_checks_config
from tests.support.platforms import requires_linux
from tests.support.polling import wait_until

PASSWORD = 'a "b" $c `d` \\e\nf'
CONFIG = """
[[service]]
name = "web"
user = "nobody"
directory = "/"
command = ["server", "-m", "http.server", "81", "--bind", "127.0.0.1"]

[[check]]
name = "daemon"
command = ["sh", "-c", "sudo -nu nobody true || exit 3; pgrep -xf 'sleep 777' || exit 2"]
repair_command = ["sh", "-c", "sleep 777 &"]

[[backup]]
name = "site"
sources = ["/etc/nginx"]
restic = "/srv/repository"
"""


@pytest.mark.host
def test_capabilities_environment_and_repair_daemons_survive_install(host):
    host.run_shell("""
        mkdir /srv/bin /srv/repository
        cp /usr/bin/python3 /srv/bin/server
        setcap cap_net_bind_service=ep /srv/bin/server
        chown nobody /srv/bin
    """)
    host.write_config(build_checks_config("services") + CONFIG)
    variables = (f"RESTIC_PASSWORD={PASSWORD}", "PATH=/srv/bin:/opt/venv/bin:/usr/sbin:/usr/bin")
    install_command = ("env", *variables, "autoops", "install", "--cycles")
    result = host.run(*install_command, exit_code=1)
    assert "/srv/bin/server only in this shell" in " ".join(result.stdout.split())

    host.run("chown", "root", "/srv/bin")
    host.run(*install_command)
    host.run("systemctl", "start", "autoops-monitoring.service")
    assert host.get_output("pgrep", "-cxf", "sleep 777") == "1"
    wait_until(lambda: host.run("curl", "--silent", "127.0.0.1:81", exit_code=None).returncode == 0)
    environment_file = "/opt/autoops-service/environment"
    assert host.get_output("stat", "--format=%a", environment_file) == "600"
    systemd_run_prefix = (
        "systemd-run",
        "--quiet",
        "--pipe",
        f"--property=EnvironmentFile={environment_file}",
    )
    assert host.get_output(*systemd_run_prefix, "printenv", "RESTIC_PASSWORD") == PASSWORD
    assert environment_file in host.get_unit_property(
        "autoops-daily-ops.service", "EnvironmentFiles"
    )

    host.run_cli("uninstall")
    assert not host.path_exists("/opt/autoops-service")


def test_environment_resolves_password_file_and_warns_of_ssh_agent(instance, monkeypatch):
    ctx = instance.open_context(
        '[[backup]]\nname = "site"\nsources = ["data"]\nrestic = "sftp:nas:/repo"'
    )
    monkeypatch.setenv("RESTIC_PASSWORD_FILE", "password")
    monkeypatch.setenv("SSH_AUTH_SOCK", "agent")
    monkeypatch.setenv("PATH", "")
    variables = service_environment.collect_variables(ctx)
    assert variables["RESTIC_PASSWORD_FILE"] == os.path.abspath("password")
    assert "backup site needs a key" in service_environment.get_ssh_agent_warning(ctx)


@requires_linux("a Windows service has the machine's PATH")
def test_probe_command_in_untrusted_path_directory_is_rejected(instance, tmp_path, monkeypatch):
    (directory := tmp_path / "bin").mkdir()
    directory.chmod(0o777)
    (directory / "probe-shop").touch(0o755)
    monkeypatch.setenv("PATH", str(directory))
    ctx = instance.open_context('[[service]]\nname = "shop"\nprobe_command = ["probe-shop"]')
    with pytest.raises(AutoopsError, match="probe-shop only in this shell"):
        service_environment.collect_variables(ctx)
