"""The documented install, upgrade and uninstall, with uv, in a machine with no network."""

import re
import shutil
import sys

import pytest

from autoops import __version__
from tests.docs.manual import REPO, get_code_blocks
from tests.hosts.base import find_tool, run_command
from tests.hosts.fixtures import boot_linux_host
from tests.support.polling import wait_until
from tests.support.wheelhouse import get_wheelhouse

pytestmark = pytest.mark.host

NEWER_VERSION = "99.0.0"
TOOL_COMMAND = "/root/.local/bin/autoops"


def build_wheel(directory):
    run_command(
        sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory, cwd=REPO
    )
    return next(directory.glob("*.whl"))


def create_newer_repository(directory):
    source = directory / "repository"
    shutil.copytree(REPO / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPO / name, source)
    version_file = source / "src/autoops/__init__.py"
    version_file.write_text(version_file.read_text().replace(__version__, NEWER_VERSION))
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost")
    for arguments in (("init", "-q"), ("add", "."), ("commit", "-qm", "First")):
        run_command(*git, *arguments, cwd=source)
    return source


def run_example(host, example, source):
    """Run the shell script `example`, installing from `source` instead of a clone."""
    offline_options = f"--no-index --find-links {get_wheelhouse()}"
    script = example.replace('".[web]"', f'{offline_options} "autoops-host[web] @ {source}"')
    return host.run_shell(
        f"""export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/root/bin EDITOR=true
        export UV_PYTHON_DOWNLOADS=never
        {script}"""
    )


def test_install_from_wheel_upgrade_from_git_url_and_uninstall(tmp_path):
    install, upgrade, uninstall = (
        example
        for example in get_code_blocks("docs/commands.md", "console")
        if "uv tool" in example
    )
    wheel, repository = build_wheel(tmp_path), create_newer_repository(tmp_path)
    with boot_linux_host(read_only=[tmp_path, get_wheelhouse()]) as host:

        def run_autoops(*arguments):
            return host.get_output("/usr/local/bin/autoops", *arguments)

        host.run("install", "-D", find_tool("uv"), "/root/bin/uv")
        run_example(host, install, wheel.as_uri())
        assert "1 passed" in host.get_output(TOOL_COMMAND, "drill", "kill_service")
        wait_until(
            lambda: re.search(r"(?s)watch-only mode.*1 service healthy", run_autoops("status"))
        )
        host.run("env", "EDITOR=sed -i /^mode/s/watch/repair/", "/usr/local/bin/autoops", "edit")
        wait_until(lambda: "in watch-only mode" not in run_autoops("status"))
        host.run("systemctl", "kill", "--signal=KILL", "nginx")
        wait_until(lambda: re.search(r"resolved +nginx was killed", run_autoops("incidents")))
        previous_pid = host.get_unit_property("autoops", "MainPID")

        run_example(host, upgrade, f"git+{repository.as_uri()}")
        assert "1 passed" in host.get_output(TOOL_COMMAND, "drill", "kill_service")
        assert NEWER_VERSION in run_autoops("--version")
        assert host.get_unit_property("autoops", "MainPID") not in ("0", previous_pid)
        assert "runs version" not in run_autoops("doctor")
        assert "nginx was killed" in run_autoops("incidents")
        assert "/etc/autoops" not in run_autoops("incidents")

        run_example(host, uninstall, "")
        remaining_paths = host.run_shell(
            "find /etc /opt /usr/local -name '*autoops*' -not -path '/opt/venv/*'"
        )
        assert remaining_paths.split() == ["/etc/autoops", "/etc/autoops/autoops.toml"]
        assert host.path_exists("/var/lib/autoops/state/autoops.db")
