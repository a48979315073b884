"""The current code reads everything that release 0.1.0 stored, and prints the same fields.

msgspec ignores an unknown key, so a renamed field loses its stored value without an error.
Each stored value is therefore decoded, encoded again, and compared with the stored JSON.
"""

import json
import os
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from autoops import codec
from autoops.base import thresholds
from autoops.base.action import serialize_action
from autoops.cli import autoops
from autoops.context import open_store
from autoops.daemon import investigation_trigger
from autoops.home import Home
from autoops.host.clock import Clock
from autoops.host.types.installation import InstallManifest
from autoops.model import ChangeRecord, Instant
from autoops.skills.daily_ops import retention
from autoops.skills.drills import runner, teardown
from autoops.state import cycle_runs, drill_lease, heartbeat, latest_reports, pauses
from autoops.state.claude_usage import ClaudeUsageRecord
from autoops.state.drill_results import DrillResult
from autoops.tools import registry
from autoops.tools.alerts import outbox
from autoops.tools.backups import job_state
from autoops.tools.backups.backends import base
from autoops.tools.backups.records import BackupRun, RestoreTestRun
from autoops.tools.faults.base import UndoRecord
from autoops.tools.files import roots
from autoops.tools.files.baseline import BaselineDatabase
from autoops.tools.files.root_baseline import RootBaseline
from autoops.tools.firewall import check as firewall_check
from autoops.tools.health import forecast, read_only
from autoops.tools.logs import check as logs_check
from autoops.tools.logs import file_source, system_source
from autoops.tools.network import connectivity, ports, traffic
from autoops.tools.plugins import check as plugins_check
from autoops.tools.services import config_files, config_versions, history, manual_stops
from autoops.tools.services.backends import command
from tests.releases.released import FILESYSTEM_ARCHIVE, FIXTURES_DIRECTORY
from tests.support.platforms import requires_linux

pytestmark = requires_linux("the fixtures hold Linux paths and file names")

TYPES_BY_KEY_PREFIX = {
    heartbeat._KEY: heartbeat.DaemonHeartbeat,
    retention._LAST_PRUNE_KEY: Instant,
    teardown._HALT_KEY: Instant,
    runner._LAST_DRILL_KEY: Instant,
    drill_lease._LEASE_KEY: drill_lease.DrillLease,
    investigation_trigger._KEY: list[str],
    command._KEY_PREFIX: command.CommandRun,
    manual_stops._KEY_PREFIX: manual_stops.ManualStop,
    config_versions._KEY_PREFIX: config_versions.LastGoodConfig,
    history._KEY_PREFIX: history.ServiceHistory,
    firewall_check._ACCEPTED_RULES_KEY: tuple[str, ...],
    plugins_check._STORE_KEY: dict[str, plugins_check.PluginRun],
    traffic._COUNTERS_KEY: traffic.CounterSnapshot,
    ports._ACCEPTED_KEY: ports.AcceptedPorts,
    connectivity._EXPECTED_KEY: connectivity.ExpectedSubjects,
    roots._STORE_KEY_PREFIX: bool,
    f"{logs_check._STORE_KEY_PREFIX}/": file_source._FileSourceState,
    f"{logs_check._STORE_KEY_PREFIX}journal": system_source._SystemSourceState,
    read_only._WRITABLE_KEY: dict[str, bool],
    forecast._TRENDS_KEY: dict[str, forecast.DiskTrend],
    latest_reports._PREFIX: latest_reports.LatestReport,
    pauses._PREFIX: pauses.Pause,
    outbox._KEY_PREFIX: outbox.DeliveryFailure,
    "backups:": job_state.JobState,
    "cycle:": cycle_runs.CycleRun,
    "gauges:": tuple[Instant, dict[str, thresholds.ThresholdState]],
    "unknown:": dict[str, Instant],
}
RECORD_TYPES = (
    ChangeRecord,
    DrillResult,
    BackupRun,
    RestoreTestRun,
    cycle_runs.CycleRun,
    ClaudeUsageRecord,
)


def flatten_json(value, path=()):
    """Return the leaves of a JSON value by their paths."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {
            leaf_path: leaf
            for key, item in items
            for leaf_path, leaf in flatten_json(item, (*path, key)).items()
        } or {path: "empty"}
    return {path: value}


def assert_preserved(recorded, value):
    """Assert that every field of `recorded` is unchanged in `value`, which may have more fields."""
    expected, actual = flatten_json(recorded), flatten_json(json.loads(codec.encode(value)))
    assert {path: actual.get(path, "missing") for path in expected} == expected


def query_database(database, sql):
    with closing(sqlite3.connect(database)) as connection:
        rows = connection.execute(sql).fetchall()
    assert rows, sql
    return rows


@pytest.fixture
def filesystem(tmp_path):
    with tarfile.open(FILESYSTEM_ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="tar")
    return tmp_path


@pytest.fixture
def home(filesystem):
    home = Home.from_directory(filesystem / "var/lib/autoops")
    config = (filesystem / "etc/autoops/autoops.toml").read_text()
    home.config_file.write_text(config.replace("/srv/backup", f"{filesystem}/srv/backup"))
    return home


@pytest.fixture
def stored_rows(filesystem):
    """A function that queries an unmigrated copy of the released store."""
    original = filesystem / "original.db"
    with closing(sqlite3.connect(filesystem / "var/lib/autoops/state/autoops.db")) as connection:
        connection.execute("VACUUM INTO ?", (str(original),))
    return lambda sql: query_database(original, sql)


@pytest.fixture
def store(home, stored_rows):
    with closing(open_store(home, write=True)) as store:
        yield store


@pytest.fixture
def run_command(home, store, monkeypatch):
    """A function that runs a command with the clock set to the release's last heartbeat."""
    stopped_at = heartbeat.get_last_heartbeat(store).at
    monkeypatch.setattr(Clock, "now", lambda _: stopped_at)
    return lambda *arguments: CliRunner().invoke(
        autoops, ["--home", str(home.data_dir), *arguments]
    )


def test_store_preserves_every_keyed_value(store, stored_rows):
    used_prefixes = set()
    for key, body in stored_rows("SELECT key, body FROM memory"):
        [prefix] = filter(key.startswith, TYPES_BY_KEY_PREFIX)
        assert_preserved(json.loads(body), store.key_value.get(key, TYPES_BY_KEY_PREFIX[prefix]))
        used_prefixes.add(prefix)
    assert used_prefixes == TYPES_BY_KEY_PREFIX.keys()


def test_store_preserves_incidents(store, stored_rows):
    for incident_id, body in stored_rows("SELECT id, body FROM incidents"):
        assert_preserved(json.loads(body), store.incidents.get(incident_id))
    states = {incident.state for incident in store.incidents.list_unresolved()}
    assert states >= {"awaiting_approval", "escalated"}


def test_store_preserves_audit_entries_and_undo_actions(store, stored_rows):
    undo_names = set()
    for entry_id, body in stored_rows("SELECT id, body FROM journal"):
        entry = store.audit_log.get(entry_id)
        assert_preserved(json.loads(body), entry)
        if entry.undo:
            assert_preserved(entry.undo, serialize_action(registry.deserialize_action(entry.undo)))
            undo_names.add(entry.undo["action"])
    assert undo_names == {"put-files", "put-config", "manage-service"}


def test_store_preserves_drill_undo_record(store):
    lease = store.key_value.get(drill_lease._LEASE_KEY, drill_lease.DrillLease)
    assert_preserved(lease.undo, UndoRecord.from_lease(lease))


def test_store_preserves_waiting_alerts(store, stored_rows):
    for receiver, body in stored_rows(
        "SELECT receiver, body FROM outbox WHERE delivered_at IS NULL"
    ):
        recorded = json.loads(body)
        alerts = {alert.id: alert for alert in store.outbox.list_pending(receiver)}
        assert_preserved(recorded, alerts[recorded["id"]])
    assert store.outbox.get_last_delivery_time()


def test_store_preserves_records(store, stored_rows):
    types_by_tag = {record_type.__struct_config__.tag: record_type for record_type in RECORD_TYPES}
    for (tag,) in stored_rows("SELECT DISTINCT kind FROM records"):
        rows = stored_rows(f"SELECT body FROM records WHERE kind = '{tag}' ORDER BY at, rowid")
        recorded = [json.loads(body) for (body,) in rows]
        assert_preserved(recorded, store.records.list_since(types_by_tag.pop(tag), 0))
    assert not types_by_tag


def test_store_preserves_samples(store, stored_rows):
    sql = "SELECT step, series, at, count, total, peak FROM samples"
    assert store.fetch_rows(sql) == stored_rows(sql)
    assert {"cpu_percent", "disk_percent:/"} <= set(store.samples.list_series())


def test_file_baseline_preserves_every_entry(home):
    sql = """SELECT roots.path, folder, name, good, seen, told, package
        FROM entries JOIN roots ON roots.id = root"""
    recorded_rows = query_database(home.private_dir / "files.db", sql)
    with closing(BaselineDatabase(home.private_dir, write=True)) as baseline:
        for root, directory, name, *fields in recorded_rows:
            root_baseline = RootBaseline(baseline, baseline.get_root_metadata(os.fsdecode(root)))
            row = root_baseline.get_row(os.fsdecode(directory + name))
            assert [row.expected_state, row.observed_state, row.reported_at, row.package] == fields
            assert root_baseline.metadata.is_initialized
    assert any(
        baseline_state != observed_state
        for _, _, _, baseline_state, observed_state, *_ in recorded_rows
    )


@pytest.mark.parametrize(
    ("pattern", "stored_type"),
    [
        ("opt/autoops-service/receipt.json", InstallManifest),
        ("srv/backup/*.json", base.BackupVersion),
        ("var/lib/autoops/state/private/configs/**/version.json", config_files.ConfigVersion),
    ],
)
def test_json_file_preserves_every_field(filesystem, pattern, stored_type):
    paths = list(filesystem.glob(pattern))
    assert paths
    for path in paths:
        content = path.read_bytes()
        assert_preserved(json.loads(content), codec.decode(content, stored_type))


@pytest.mark.parametrize("uses_from", [False, True])
def test_backup_restores_content_and_metadata(filesystem, run_command, uses_from):
    def snapshot_tree(directory):
        return {
            path.relative_to(directory): (
                path.lstat().st_mode,
                path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
            )
            for path in directory.rglob("*")
        }

    options = ("--from", str(filesystem / "srv/backup")) if uses_from else ()
    result = run_command("restore", "site", "--to", str(filesystem / "restored"), *options)
    assert result.exit_code == 0, result.stdout
    restored = filesystem / "restored/srv/site"
    assert snapshot_tree(restored) == snapshot_tree(filesystem / "srv/site")
    assert (restored / "index.html").samefile(restored / "hardlink.html")


@pytest.mark.parametrize("command", ["audit", "incidents", "restore site"])
def test_json_output_preserves_every_value(run_command, command):
    recorded = json.loads((FIXTURES_DIRECTORY / f"{command.split()[0]}.json").read_text())
    assert_preserved(recorded, json.loads(run_command(*command.split(), "--json").stdout))


@pytest.mark.parametrize("command", ["status", "scorecard", "report --dry-run", "tool list"])
def test_json_output_preserves_every_key(run_command, command):
    """Compare only keys: the values depend on the clock, the host and the current wording."""

    def get_key_paths(output):
        paths = flatten_json(json.loads(output))
        return {tuple(key for key in path if isinstance(key, str)) for path in paths}

    recorded = get_key_paths((FIXTURES_DIRECTORY / f"{command.split()[0]}.json").read_text())
    assert not recorded - get_key_paths(run_command(*command.split(), "--json").stdout)


def test_metrics_preserve_every_series(run_command):
    def get_series(text):
        return {
            (family.type, sample.name, *sorted(sample.labels.items()))
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if "version" not in sample.labels
        }

    recorded = get_series(Path(FIXTURES_DIRECTORY, "metrics.txt").read_text())
    assert not recorded - get_series(run_command("metrics").stdout)
