"""The current code manages an installation that release 0.1.0 left, at its original paths."""

import json

import pytest

from tests.releases.released import FILESYSTEM_ARCHIVE, FIXTURES_DIRECTORY

pytestmark = pytest.mark.host


def test_recorded_actions_undo_and_installation_uninstalls(host):
    host.run("python", "-m", "tarfile", "--filter=fully_trusted", "-e", FILESYSTEM_ARCHIVE, "/")
    host.run("systemctl", "daemon-reload")
    audit = json.loads((FIXTURES_DIRECTORY / "audit.json").read_text())

    def undo_action(action, target):
        [entry] = (e for e in audit if e["action"] == action and target in e["targets"])
        host.run_cli("undo", entry["id"])

    recorded = json.loads((FIXTURES_DIRECTORY / "check.json").read_text())
    current = host.run_json("check", exit_code=None)
    assert recorded.keys() <= current.keys()
    for name, check in recorded["checks"].items():
        assert name == "network" or check.keys() <= current["checks"][name].keys()
    changed_roots = {
        finding["subject"] for finding in current["anomalies"] if finding["check"] == "files"
    }
    assert changed_roots == {"/srv/settings"}

    undo_action("restore-files", "path:/srv/site")
    assert host.run_shell("cat /srv/site/css/main.css /srv/site/shell.php") == "defaced\nshell"
    undo_action("put-config", "service:queue")
    assert host.read_file("/etc/queue.conf") == "bad\n"
    undo_action("manage-service", "service:indexer")
    assert host.get_unit_property("indexer", "ActiveState") == "active"

    assert "removed" in host.run_cli("uninstall").stdout
    assert not host.path_exists("/etc/systemd/system/autoops.service")
