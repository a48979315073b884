import json

import pytest

from autoops.tools.installation import trust
from tests.support.platforms import requires_linux

pytestmark = requires_linux("its scripts are for sh")


@pytest.fixture
def script(tmp_path):
    file = tmp_path / "worker"
    file.write_text("#!/bin/sh\n")
    file.chmod(0o755)
    return file


def build_service_config(command):
    return f'[[service]]\nname = "w"\ncommand = {json.dumps(command)}\n'


def test_privileged_code_includes_wrapped_script_but_not_input(instance, script, tmp_path):
    script.chmod(0o644)
    (input_file := tmp_path / "input").touch()
    ctx = instance.open_context(build_service_config(["env", "sh", str(script), str(input_file)]))
    code_paths = set(trust.iter_privileged_code_paths(ctx))
    assert script in code_paths
    assert input_file not in code_paths


def test_privileged_code_uses_service_path_variable(instance, script):
    ctx = instance.open_context(
        build_service_config(["worker"]) + f'env = {{ PATH = "{script.parent}" }}'
    )
    assert script in trust.iter_privileged_code_paths(ctx)


def test_privileged_code_expands_tilde_in_plugin_command(instance, script, monkeypatch):
    monkeypatch.setenv("HOME", str(script.parent))
    ctx = instance.open_context('[[check]]\nname = "w"\ncommand = ["~/worker"]')
    assert script in trust.iter_privileged_code_paths(ctx)
