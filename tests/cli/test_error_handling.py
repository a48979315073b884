"""Commands with an invalid configuration, and with a closed or full output."""

import os
import subprocess

import pytest

from tests.support.instance import build_checks_config
from tests.support.platforms import requires_linux


def test_commands_invalid_config_falls_back_to_last_good(instance, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "out").mkdir()
    (tmp_path / "data/file").write_text("content")
    valid_config = (
        build_checks_config()
        + '[[backup]]\nname = "data"\nsources = ["../data"]\ndestination = "../out"\n'
    )
    instance.write_config(valid_config)
    instance.run_cli("backup", "data")
    instance.write_config("mood = 1\n" + valid_config)
    for arguments in (("pause",), ("restore", "data", "--to", tmp_path / "restored", "--json")):
        warning = instance.run_cli(*arguments).stderr
        assert "using the last good configuration" in warning
        assert 'unknown key "mood"' in warning
    assert [path.read_text() for path in (tmp_path / "restored").rglob("file")] == ["content"]
    assert "mood" in instance.run_cli("check", exit_code=3).stderr
    assert "mood" in instance.run_cli("cleanup", exit_code=1).stderr


@requires_linux("it uses a shell script")
@pytest.mark.parametrize(
    ("arguments", "expected_code"), [(["check"], 2), (["check", "--json"], 2), (["--help"], 0)]
)
def test_closed_pipe_is_silent_and_retains_the_exit_code(instance, arguments, expected_code):
    instance.write_config(
        build_checks_config() + '[[check]]\nname = "a"\ncommand = ["sh", "-c", "exit 2"]\n'
    )
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    process = instance.start_cli(*arguments, stdout=write_descriptor, stderr=subprocess.PIPE)
    os.close(write_descriptor)
    assert (process.communicate()[1], process.returncode) == (b"", expected_code)


@requires_linux("it uses /dev/full")
def test_other_write_error_is_reported_once(instance):
    with open("/dev/full", "w") as full_device:
        process = instance.start_cli("status", "--json", stdout=full_device, stderr=subprocess.PIPE)
    [line] = process.communicate()[1].splitlines()
    assert (b"No space left" in line, process.returncode) == (True, 1)
