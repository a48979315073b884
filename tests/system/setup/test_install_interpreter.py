"""`install` gives the service an interpreter that only root can change."""

import json

import pytest

from autoops import __version__
from tests.hosts.base import REPO, find_tool, run_command
from tests.hosts.linux import PYTHON, PYTHON_NAME, PYTHON_PREFIX
from tests.releases import released
from tests.support.polling import wait_until

pytestmark = pytest.mark.host

SERVICE_DIRECTORY = "/opt/autoops-service"
COMMAND = "/usr/local/bin/autoops"
WORKER_CONFIG = 'service = [{ name = "worker", command = ["sleep", "987"] }]'


def create_venv(host, prefix):
    """Create `prefix`/venv on a copy of the interpreter in `prefix`/python. Return its python."""
    host.run_shell(f"""
        mkdir -p {prefix}
        cp -r {PYTHON_PREFIX} {prefix}/python
        cp -r /opt/venv {prefix}/venv
        rm -r {prefix}/venv/lib/*/site-packages/claude_agent_sdk*
        cp -r {REPO}/src {prefix}/src
        echo {prefix}/src | tee {prefix}/venv/lib/*/site-packages/_editable*autoops*.pth
        ln -sf {prefix}/python/bin/{PYTHON_NAME} {prefix}/venv/bin/python
        echo home = {prefix}/python/bin > {prefix}/venv/pyvenv.cfg
    """)
    return f"{prefix}/venv/bin/python"


def get_worker_pid(host):
    return host.get_output("pgrep", "-fx", "sleep 987", exit_code=None)


def assert_only_root_can_change_service(host, source_prefix):
    assert host.run_shell(f"find {SERVICE_DIRECTORY} ! -user root -o ! -type l -perm /022") == ""
    mapped_files = host.read_file(f"/proc/{host.get_unit_property('autoops', 'MainPID')}/maps")
    assert SERVICE_DIRECTORY in mapped_files
    assert source_prefix not in mapped_files


def test_interpreter_of_another_user_is_copied_and_later_removed(host):
    """The interpreter's binaries have an absolute RPATH, as pyenv's do."""
    if not find_tool("patchelf"):
        pytest.skip("patchelf is not installed; see .ci/run")
    host.run("useradd", "--create-home", "dev")
    python = create_venv(host, "/home/dev")
    outer_prefix = f"/proc/{host.machine.get_init_pid()}/root/home/dev/python"
    binaries = f"{outer_prefix}/bin/{PYTHON_NAME} {outer_prefix}/lib/python3*/lib-dynload/*.so"
    run_command("sh", "-c", f"patchelf --set-rpath /home/dev/python/lib {binaries}")
    host.run("chown", "-Rh", "dev", "/home/dev")
    files_before = host.run_shell("find /opt /usr/local -xdev")

    assert "copied" in host.run_shell(f"umask 077; {python} -m autoops install --web")
    assert_only_root_can_change_service(host, "/home/dev")
    host.run("rm", "-r", "/home/dev")
    host.reboot()
    wait_until(lambda: host.get_unit_property("autoops", "ActiveState") == "active")
    assert "passed" in host.get_output(COMMAND, "drill", "kill_service", "corrupt_backup")
    ca_count = "import ssl; print(ssl.create_default_context().cert_store_stats()['x509_ca'])"
    assert int(host.get_output(f"{SERVICE_DIRECTORY}/venv/bin/python", "-Ic", ca_count)) > 100

    host.run(COMMAND, "--version", user="dev")
    assert "copied" not in host.get_output(COMMAND, "install")
    assert "removed" in host.get_output(COMMAND, "uninstall")
    assert host.run_shell("find /opt /usr/local -xdev") == files_before


def test_trusted_interpreter_is_not_copied_with_package_of_another_user(host):
    python = create_venv(host, "/srv/clone")
    host.run("ln", "-sf", PYTHON, python)
    host.write_file("/srv/clone/venv/pyvenv.cfg", f"home = {PYTHON_PREFIX}/bin\n")
    host.run("chown", "-R", "nobody", "/srv/clone/src")
    assert "belongs to user" in " ".join(
        host.get_output(python, "-m", "autoops", "install").split()
    )
    assert host.get_output("ls", SERVICE_DIRECTORY).split() == ["receipt.json", "venv"]
    assert_only_root_can_change_service(host, "/srv/clone")


def test_upgrade_from_running_release_keeps_command_service_up(host):
    """The new interpreter is group-writable, as conda's is."""
    released.install_release(host)
    host.write_config(WORKER_CONFIG)
    host.run(released.COMMAND, "install")
    worker_pid = wait_until(lambda: get_worker_pid(host))
    python = create_venv(host, "/srv/conda")
    host.run("chmod", "-R", "g+w", "/srv/conda/python")

    for _ in range(2):
        assert "copied" in host.get_output(python, "-m", "autoops", "install")
    assert len(host.run_shell(f"ls -d {SERVICE_DIRECTORY}/python-*").split()) == 1
    assert_only_root_can_change_service(host, "/srv/conda")
    wait_until(lambda: "1 service healthy" in host.get_output(COMMAND, "status"))
    assert __version__ in host.get_output(COMMAND, "--version")
    assert get_worker_pid(host) == worker_pid
    assert json.loads(host.get_output(COMMAND, "incidents", "--json")) == []

    host.run("kill", "-KILL", worker_pid)
    wait_until(lambda: get_worker_pid(host) not in ("", worker_pid))


def test_group_writable_plugin_runs_only_while_group_root_has_no_other_member(host):
    host.write_file("/srv/plugin", "#!/bin/sh\necho OK\n", 0o775)
    host.write_config('check = [{ name = "plugin", command = ["/srv/plugin"] }]')

    def get_status():
        return host.run_json("check", exit_code=None)["checks"]["plugins"]["status"]

    assert get_status() == "OK"
    for options in (("--groups", "root"), ("--gid", "0")):
        host.run("useradd", *options, "dev")
        assert get_status() == "UNKNOWN"
        host.run("userdel", "--force", "dev")
    assert get_status() == "OK"
    host.run_python("""
        import os
        from tests.support.xattrs import ACL_XATTR_NAME, SINGLE_READER_ACL

        os.setxattr("/srv/plugin", ACL_XATTR_NAME, SINGLE_READER_ACL)
        os.chmod("/srv/plugin", 0o775)
    """)
    assert get_status() == "UNKNOWN"
