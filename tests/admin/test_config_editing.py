"""Tests `autoops edit`, with a script as the editor."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.instance import build_checks_config
from tests.support.polling import wait_until

INITIAL_CONFIG = 'mode = "watch"\n' + build_checks_config("files")

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the editor is a POSIX script")


def install_editor(instance, script):
    path = instance.directory.with_name("editor")
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    instance.env |= {"VISUAL": str(path), "TMPDIR": str(path.parent)}


def test_edit_reloads_daemon_and_reports_only_unrelated_change(instance):
    instance.write_config(INITIAL_CONFIG)
    instance.home.config_file.chmod(0o640)
    instance.start_daemon()
    install_editor(instance, 'sed -i s/watch/repair/ "$1"')
    instance.run_cli("edit")
    (instance.directory / "unrelated.toml").touch()

    [incident] = wait_until(instance.list_incidents)
    assert incident.timeline[0].note.endswith("unrelated.toml was added")
    assert incident.finding.evidence["changed"] == []
    assert instance.home.config_file.stat().st_mode & 0o777 == 0o640
    wait_until(lambda: not instance.run_json("status")["watcher"]["watch_only"])


def test_edit_invalid_config_is_rejected_and_copy_is_retained(instance):
    instance.write_config(INITIAL_CONFIG)
    install_editor(instance, 'sed -i s/mode/mood/ "$1"')
    stderr = instance.run_cli("edit", exit_code=1, input="").stderr
    assert 'did you mean "mode"' in stderr
    assert instance.home.config_file.read_text() == INITIAL_CONFIG
    unsaved_file = Path(re.search(r"kept as (.+)", stderr)[1])
    assert unsaved_file.read_text().startswith("mood")
    shutil.rmtree(unsaved_file.parent)


def test_edit_replaces_invalid_config(instance):
    instance.write_config("mood = 1\n")
    install_editor(instance, 'echo "# fixed" > "$1"')
    instance.run_cli("edit")
    assert instance.home.config_file.read_text() == "# fixed\n"


def test_edit_preserves_concurrent_change(instance):
    instance.write_config(INITIAL_CONFIG)
    install_editor(
        instance, f'echo "# mine" >> "$1"; echo "# theirs" >> "{instance.home.config_file}"'
    )
    assert "another process changed" in instance.run_cli("edit", exit_code=1).stdout
    assert instance.home.config_file.read_text() == f"{INITIAL_CONFIG}# theirs\n"


def test_init_force_reports_no_tampering(instance):
    instance.write_config(INITIAL_CONFIG)
    instance.run_cli("cycle", "monitoring")
    instance.run_cli("init", "--force")
    assert instance.run_json("tool", "check-files")["anomalies"] == []
