"""The shipped role and playbook, under real Ansible."""

import json
import sys
from contextlib import ExitStack, closing

import pytest

from autoops import __version__
from autoops.home import Home
from autoops.state.drill_results import DrillResult
from tests.hosts import base
from tests.hosts.guest import CONFIG_FILE
from tests.hosts.linux import PYTHON_PREFIX
from tests.support.drill_residue import RELAXED_THRESHOLDS_TOML
from tests.support.instance import AutoopsInstance, build_checks_config
from tests.support.polling import wait_until
from tests.support.prometheus import require_program, run_playbook
from tests.support.wheelhouse import get_wheelhouse

pytestmark = [pytest.mark.host, pytest.mark.timeout(1200)]

AUTOOPS_COMMAND = "/usr/local/bin/autoops"
INSTALL_DIRECTORY = "/opt/autoops-ansible"
TOKEN = "the-token-of-the-whole-test-fleet-0123456789"
CONFIG_TOML = '[[service]]\nname = "nginx"\n' + build_checks_config("services", "files")


@pytest.fixture(scope="module")
def wheelhouse():
    require_program("ansible-playbook")
    if reason := base.get_unavailable_reason():
        pytest.skip(reason)
    return get_wheelhouse()


@pytest.fixture
def apply_role(wheelhouse, host, tmp_path):
    """A function that applies the role to `host`, and returns the output and the change count."""
    (tmp_path / "enter.json").write_text(json.dumps(host.machine.build_command([])))
    host_variables = {
        "ansible_connection": "guest",
        "guest_enter": str(tmp_path / "enter.json"),
        "ansible_python_interpreter": "/usr/bin/python3",
    }

    def run_role(*options, exit_code=0, **variables):
        variables = {f"autoops_{name}": value for name, value in variables.items()}
        variables["autoops_wheelhouse"] = str(wheelhouse)
        output, recap = run_playbook(
            tmp_path,
            "site.yml",
            {"one": host_variables},
            *options,
            exit_code=exit_code,
            **variables,
        )
        return output, recap["one"]["changed"]

    return run_role


def run_installed_json(host, *arguments):
    return json.loads(host.get_output(AUTOOPS_COMMAND, *arguments, "--json"))


def test_role_install_reconfigure_and_remove_are_idempotent(apply_role, host, tmp_path):
    base.run_command(
        sys.executable, "-m", "hatchling", "build", "-twheel", "-d", tmp_path, cwd=base.REPO
    )
    [wheel] = tmp_path.glob("*.whl")
    common_variables = {"source": str(wheel), "web": True, "web_token": TOKEN}

    assert "unrelated package" in apply_role(source="autoops", exit_code=2)[0]
    assert apply_role(**common_variables, config=CONFIG_TOML)[1] > 0
    pid = host.get_unit_property("autoops", "MainPID")
    assert apply_role(**common_variables, config=CONFIG_TOML)[1] == 0
    curl = ("curl", "-sf", "-H", f"Authorization: Bearer {TOKEN}", "127.0.0.1:8377/metrics")
    assert wait_until(lambda: "autoops_watching 1" in host.get_output(*curl))
    assert run_installed_json(host, "status")["watcher"]["pid"] == int(pid)

    original_config = host.read_file(CONFIG_FILE)
    output, _ = apply_role(**common_variables, config='[[servise]]\nname = "nginx"', exit_code=2)
    assert "servise" in output
    changed_config = CONFIG_TOML + '[metrics]\ntextfile = "/var/tmp/autoops.prom"\n'
    assert apply_role("--check", **common_variables, config=changed_config)[1] > 0
    assert host.read_file(CONFIG_FILE) == original_config

    apply_role(**common_variables, config=changed_config)
    wait_until(lambda: host.path_exists("/var/tmp/autoops.prom"))
    assert host.get_unit_property("autoops", "MainPID") == pid
    assert run_installed_json(host, "incidents") == []
    assert run_installed_json(host, "status")["pauses"] == []
    host.run_shell(f"echo '# unexpected' > {CONFIG_FILE.replace('autoops.toml', 'stray.conf')}")
    wait_until(
        lambda: [i for i in run_installed_json(host, "incidents") if i["kind"] == "files_changed"]
    )

    assert apply_role(state="absent")[1] > 0
    assert apply_role(state="absent")[1] == 0
    list_units = ("systemctl", "list-unit-files", "--no-legend", "autoops*")
    assert host.get_output(*list_units, exit_code=None) == ""
    for path in (
        AUTOOPS_COMMAND,
        INSTALL_DIRECTORY,
        "/opt/autoops-service",
        "/var/tmp/autoops.prom",
    ):
        assert not host.path_exists(path)
    assert host.path_exists(CONFIG_FILE)
    assert host.path_exists("/var/lib/autoops/state/autoops.db")


def test_role_installs_from_clone_or_git_url_and_keeps_release_on_failure(apply_role, host):
    """The interpreter is group-writable, as conda's is, so every release has the same units."""
    host.run_shell(f"""
        cp -r {PYTHON_PREFIX} /srv/conda
        chmod -R g+w /srv/conda
        ln -sf /srv/conda/bin/python3 /usr/local/bin/python3.15
        mkdir /srv/clone
        cd {base.REPO}
        cp -r src pyproject.toml README.md LICENSE .gitignore /srv/clone
        cd /srv/clone
        git init -q
        git add .
        git -c user.name=test -c user.email=test@localhost commit -qm First
    """)
    url = "git+file:///srv/clone"

    apply_role(source=url)
    assert apply_role(source=url)[1] == 0
    pid = host.get_unit_property("autoops", "MainPID")

    host.run_shell("sed -i 's/\"psutil>=/\"psutil>=9999./' /srv/clone/pyproject.toml")
    apply_role(source="/srv/clone", exit_code=2)
    assert host.get_unit_property("autoops", "MainPID") == pid != "0"

    host.run_shell(f"""
        cd /srv/clone
        git checkout -q .
        sed -i 's/{__version__}/99.0/' src/autoops/__init__.py
    """)
    apply_role(source="/srv/clone")
    assert 'version="99.0",watcher="resident"' in host.get_output(AUTOOPS_COMMAND, "metrics")
    assert host.get_unit_property("autoops", "MainPID") != pid
    assert len(host.get_output("ls", f"{INSTALL_DIRECTORY}/releases").split()) == 1


def test_rolling_drill_runs_serially_and_stops_at_first_failure(tmp_path):
    checks_by_host = {
        "first": ["services"],
        "second": ["services"],
        "failing": [],
        "skipped": ["services"],
    }
    with ExitStack() as stack:
        instances, hosts = {}, {}
        for name, checks in checks_by_host.items():
            instance = instances[name] = stack.enter_context(
                closing(AutoopsInstance(Home.from_directory(tmp_path / name)))
            )
            instance.write_config(RELAXED_THRESHOLDS_TOML + build_checks_config(*checks))
            hosts[name] = {
                "ansible_connection": "local",
                "ansible_become": False,
                "ansible_python_interpreter": sys.executable,
                "autoops_command": [sys.executable, "-m", "autoops", *instance.home.cli_arguments],
            }

        output, recap = run_playbook(
            tmp_path, "drill.yml", hosts, exit_code=2, autoops_faults="kill_service"
        )

        results = [
            s.open_context(write=False).store.records.list_latest(DrillResult, 9)
            for s in instances.values()
        ]
    outcomes = [[result.outcome for result in host_results] for host_results in results]
    assert outcomes == [["passed"], ["passed"], ["missed"], []]
    assert results[0][0].at < results[1][0].at - results[1][0].recover_s
    failure_counts = {name: counters["failed"] for name, counters in recap.items()}
    assert failure_counts == {"first": 0, "second": 0, "failing": 1}
    assert "kill_service: missed" in output
