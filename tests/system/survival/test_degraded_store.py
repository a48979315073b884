"""The store with a failing disk or a corrupt file, used by several connections."""

import shutil
import sqlite3
from contextlib import closing, suppress

import pytest

from autoops import guard
from autoops.errors import StoreError
from autoops.host import paths
from autoops.model import ActionStatus, Alert, Status
from autoops.store import FILE_NAME, database
from autoops.units import Timestamp
from tests.support.marker_action import MarkerAction, count_markers
from tests.support.platforms import requires_linux
from tests.support.polling import wait_until
from tests.system.survival.workload import WorkloadFixture, count_lines

LARGE_VALUE = "x" * 200_000
ALERT = Alert("a", Timestamp(1), Status.CRITICAL, "title", "body")


@pytest.fixture(autouse=True, params=["volatile"])
def fallback_storage(request, tmp_path, monkeypatch):
    (tmp_path / "run").mkdir() if request.param == "volatile" else (tmp_path / "run").touch()
    monkeypatch.setattr(paths, "get_volatile_directory", lambda _: tmp_path / "run" / "autoops")


def simulate_full_disk(store):
    """Limit the page count, so that SQLite raises the same error as on a full disk."""
    store.fetch_rows("PRAGMA max_page_count = 1")
    store.key_value.put("big", LARGE_VALUE)
    assert "full" in store.degraded_reason


def test_all_connections_switch_to_fallback_store_and_back(instance):
    first_store, idle_store, read_only_store = (
        instance.open_context(write=write).store for write in (True, True, False)
    )
    first_store.key_value.put("pause", 1)

    simulate_full_disk(first_store)
    idle_store.key_value.delete("pause")
    idle_store.outbox.add(ALERT, ["mail"])
    assert read_only_store.outbox.count_pending() == {"mail": 1}
    assert read_only_store.degraded_reason == first_store.degraded_reason
    instance.open_context()
    first_store.key_value.put("later", 2)

    for store in (first_store, idle_store, read_only_store, instance.open_context().store):
        assert store.key_value.get_by_prefix("", str | int) == {"big": LARGE_VALUE, "later": 2}
        assert (store.outbox.list_pending("mail"), store.degraded_reason) == ([ALERT], "")
    assert (instance.home.state_dir / "reserve").stat().st_size == database.RESERVE_BYTES


@pytest.mark.parametrize("fallback_storage", ["volatile", "memory"], indirect=True)
def test_fallback_round_trip_preserves_budgets_and_audit_log_order(instance, clock, tmp_path):
    ctx, action = instance.open_context(clock=clock), MarkerAction(tmp_path / "target")
    entries = [guard.execute_action(ctx, action, "test") for _ in range(3)]
    entries.append(guard.execute_action(ctx, MarkerAction(tmp_path / "other", "refuse"), "test"))

    simulate_full_disk(ctx.store)
    entries.append(guard.execute_action(ctx, MarkerAction(tmp_path / "other"), "test"))
    assert len(list(ctx.store.audit_log.iter_budget_charges(f"mark path:{action.path}", 9))) == 3
    ctx.store.recover()

    assert "cannot be written to disk" in entries[-1].detail
    assert [entry.id for entry in ctx.store.audit_log.list_latest(9)] == [
        entry.id for entry in entries
    ]
    assert guard.execute_action(ctx, action, "test").result is ActionStatus.REFUSED
    assert (ctx.store.degraded_reason, ctx.store.key_value.get("big", str)) == ("", LARGE_VALUE)


def test_action_is_not_applied_when_intent_write_hits_full_disk(instance, tmp_path):
    ctx = instance.open_context()
    ctx.store.fetch_rows("PRAGMA max_page_count = 1")
    entry = guard.execute_action(ctx, MarkerAction(tmp_path / "target"), reason=LARGE_VALUE)
    assert (entry.result, count_markers(tmp_path / "target")) == (ActionStatus.FAILED, 0)


def test_store_stays_degraded_until_reserve_fits(instance, monkeypatch):
    store = instance.open_context().store
    simulate_full_disk(store)
    monkeypatch.setattr(database, "RESERVE_BYTES", 2**62)
    store.recover()
    assert store.degraded_reason
    assert instance.open_context().store.degraded_reason


@pytest.mark.parametrize(
    "corrupt_value", ["'{\"a\": '", "CAST(x'7bff' AS TEXT)"], ids=["json", "utf-8"]
)
def test_corrupt_value_preserves_other_values_and_outbox(instance, corrupt_value):
    first_store, second_store = instance.open_context().store, instance.open_context().store
    first_store.key_value.put("lease", 1)
    first_store.outbox.add(ALERT, ["mail"])
    first_store.write(f"INSERT INTO memory VALUES ('corrupt', {corrupt_value})")

    with suppress(StoreError):
        first_store.key_value.get("corrupt", int)

    assert second_store.key_value.get_by_prefix("", int) == {"lease": 1}
    assert second_store.outbox.list_pending("mail") == [ALERT]
    assert len(second_store.list_corrupt_files()) == 1


def test_repeated_corruption_retains_three_copies(instance):
    for _ in range(6):
        instance.open_context().store.close()
        (instance.home.state_dir / FILE_NAME).write_bytes(b"bad" * 5000)
    assert len(instance.open_context().store.list_corrupt_files()) == 3


@requires_linux("an open file cannot be deleted on Windows")
def test_write_after_store_deletion_creates_new_database(instance):
    store = instance.open_context().store
    shutil.rmtree(instance.home.state_dir)
    store.key_value.put("after", 1)
    assert instance.open_context(write=False).store.key_value.get("after", int) == 1


@pytest.mark.parametrize("corruption", ["overwritten", "emptied"])
@requires_linux("Windows does not allow overwriting a file in use")
def test_daemon_reports_store_corruption_and_continues_repairs(instance, receiver, corruption):
    workload = WorkloadFixture(instance, receiver)
    daemon = instance.start_daemon()
    path = instance.home.state_dir / FILE_NAME
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    path.write_bytes(b"\xa5" * path.stat().st_size * (corruption == "overwritten"))

    workload.delete_flag_file()
    workload.kill_worker()

    wait_until(lambda: workload.flag_file.exists() and workload.list_workers())
    wait_until(
        lambda: any(
            "was corrupt" in message["title"] + message["message"] for message in receiver.messages
        )
    )
    assert daemon.poll() is None
    assert (count_lines(workload.repair_log), len(workload.list_workers())) == (1, 1)
    assert len(list(instance.home.state_dir.glob("*.corrupt-*[0-9]"))) == 1
