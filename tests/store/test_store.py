import sqlite3
import sys
from contextlib import closing

import pytest

from autoops.errors import StoreError
from autoops.model import ChangeRecord
from autoops.state.drill_results import DrillResult
from autoops.store import FILE_NAME, MAX_ROW_COUNT, queries, schema
from autoops.units import DAY, HOUR, Timestamp
from tests.support import history
from tests.support.instance import build_checks_config


def test_store_newer_schema_is_refused_and_unmodified(instance):
    instance.open_context().store.close()
    path = instance.home.state_dir / FILE_NAME
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    original_data = path.read_bytes()
    for command in ("status", "resume"):
        assert "newer autoops" in instance.run_cli(command, exit_code=1).stderr
    assert path.read_bytes() == original_data


def test_store_older_schema_is_migrated_on_disk_only_by_writer(instance, monkeypatch):
    with closing(instance.open_context().store) as store:
        store.key_value.put("kept", 7)
    migrations = (*schema.MIGRATIONS, ("CREATE TABLE later (x)",))
    monkeypatch.setattr("autoops.store.connection.MIGRATIONS", migrations)
    for write in (False, True):
        store = instance.open_context(write=write).store
        assert (store.key_value.get("kept", int), store.fetch_rows("SELECT * FROM later")) == (
            7,
            [],
        )
        with closing(sqlite3.connect(store.path)) as connection:
            assert connection.execute("PRAGMA user_version").fetchone() == (
                len(migrations) - 1 + write,
            )


@pytest.mark.parametrize("offset", [0, 4096], ids=["header", "pages"])
def test_store_corrupt_file_is_renamed_and_reported(instance, offset):
    instance.open_context(build_checks_config()).store.close()
    path = instance.home.state_dir / FILE_NAME
    path.write_bytes(path.read_bytes()[:offset].ljust(path.stat().st_size, b"\xa5"))
    [anomaly] = instance.run_json("cycle", "monitoring")["anomalies"]
    assert anomaly["kind"] == "corrupt"
    assert len(list(instance.home.state_dir.glob("*.corrupt-*[0-9]"))) == 1


@pytest.mark.parametrize(
    "run_query",
    [
        lambda store: queries.get_incident_page(store, drills=False, limit=10),
        lambda store: queries.list_worst_incidents(store, 0, HOUR),
        lambda store: queries.list_worst_drills(store, DrillResult, 0, HOUR),
        lambda store: queries.list_latest_per_group(store, DrillResult, "fault", "scope"),
    ],
)
def test_query_corrupt_row_raises_store_error(instance, run_query):
    ctx = instance.open_context()
    history.add_incident(ctx)
    history.add_drill_result(ctx, "fill_disk")
    for table in ("incidents", "records"):
        # SQLite's JSON functions accept a trailing comma, so only the decoder detects it.
        ctx.store.write(f"UPDATE {table} SET body = substr(body, 1, length(body) - 1) || ',}}'")
    with pytest.raises(StoreError, match="corrupt"):
        run_query(instance.open_context(write=False).store)


def test_transaction_exception_rolls_back(instance):
    store = instance.open_context().store

    def write_and_fail():
        store.key_value.put("half", 1)
        raise StoreError("no")

    with pytest.raises(StoreError):
        store.run_in_transaction(write_and_fail)
    assert store.key_value.get("half", int) is None


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has access lists, not modes")
def test_state_files_have_owner_only_permissions(instance):
    instance.write_config(build_checks_config())
    instance.run_cli("cycle", "monitoring")
    created_paths = [
        instance.home.state_dir,
        instance.home.logs_dir,
        *instance.home.state_dir.rglob("*"),
        *instance.home.logs_dir.iterdir(),
    ]
    assert [path for path in created_paths if path.stat().st_mode & 0o077] == []


def test_samples_any_time_range_has_bounded_point_count(instance):
    store, now = instance.open_context().store, 1_800_000_000
    timestamps = range(now - 30 * DAY, now, 1200)
    store.run_in_transaction(
        lambda: [store.samples.add(timestamp, {"cpu": [10, 30]}) for timestamp in timestamps]
    )
    for span_s in (HOUR, DAY, 30 * DAY):
        points = store.samples.list_points("cpu", now - span_s, now, now=now)
        assert 2 <= len(points) <= 800
        assert {(point.mean, point.peak) for point in points} == {(20, 30)}


def test_prune_limits_row_count_and_retains_newest_after_clock_step(instance):
    store, change = (
        instance.open_context().store,
        ChangeRecord(Timestamp(1000), "file", "a", "a changed"),
    )
    store.run_in_transaction(lambda: [store.records.add(change) for _ in range(MAX_ROW_COUNT + 50)])
    store.prune(now=2000)
    assert store.fetch_rows("SELECT count(*) FROM records") == [(MAX_ROW_COUNT,)]
    store.prune(now=5000 * DAY)
    assert len(store.records.list_since(ChangeRecord, 0)) == 100
