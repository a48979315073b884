"""Python code that is embedded in the Ansible role, where no linter checks its imports."""

import subprocess

import yaml

from tests.support.processes import build_python_command
from tests.support.prometheus import DEPLOY_DIRECTORY


def test_removal_script_prints_metrics_textfile(instance, tmp_path):
    tasks_file = DEPLOY_DIRECTORY / "ansible/roles/autoops/tasks/remove.yml"
    tasks = [
        task for group in yaml.safe_load(tasks_file.read_text()) for task in group.get("block", ())
    ]
    [task] = (task for task in tasks if task.get("register") == "autoops_textfile")
    script = task["ansible.builtin.command"]["argv"][-1]
    script = script.replace("{{ autoops_config_file }}", instance.home.config_file.as_posix())
    textfile = tmp_path / "autoops.prom"
    instance.write_config(f"[metrics]\ntextfile = '{textfile}'")

    command = build_python_command(script, with_site_packages=True)

    assert subprocess.check_output(command, text=True).strip() == str(textfile)
