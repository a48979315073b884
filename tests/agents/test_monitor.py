import os

import pytest

from autoops.claude.tool_dispatcher import ToolDispatcher, list_read_only_tools
from autoops.host import systemlog
from autoops.host.systemlog import SystemLogEvent
from autoops.host.windows import event_records
from autoops.model import ChangeRecord
from autoops.units import HOUR, Timestamp
from tests.support.event_log import BASE_TIME, FakeChannel, build_event_xml
from tests.support.instance import build_checks_config


@pytest.fixture
def call_tool(instance):
    ctx = instance.open_context(build_checks_config() + '[[log]]\npath = "../*.log"\n')
    dispatcher = ToolDispatcher(ctx, list_read_only_tools(), caller="test")
    return lambda tool, **arguments: dispatcher.call(tool, arguments)[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_read_log_configured_file_returns_last_matches(call_tool, tmp_path, encoding):
    log_path = tmp_path / "app.log"
    log_path.write_text(
        "".join(f"Straße {n}\r\nother\r\n" for n in range(500)), encoding, newline=""
    )

    assert call_tool("read-log")["lines"] == [systemlog.LOG_NAME, str(log_path)]
    result = call_tool("read-log", source=str(log_path), containing="STRASSE", lines=2)
    assert result["lines"] == ["Straße 498", "Straße 499"]


def test_read_log_search_does_not_match_redacted_secret(call_tool, tmp_path):
    (log_path := tmp_path / "app.log").write_text("password=tr0ub4dor\n")

    assert call_tool("read-log", source=str(log_path), containing="password=tr")["lines"] == []


def test_read_log_system_log_is_labeled_redacted_and_excludes_autoops(call_tool, monkeypatch):
    events = [
        SystemLogEvent("kernel", "out of memory"),
        SystemLogEvent("autoops", "a drill has begun"),
        SystemLogEvent("app", "settings:\npassword = correct horse", "shop.service"),
        SystemLogEvent("app", "-----BEGIN PRIVATE KEY-----"),
        SystemLogEvent("app", "c2hvcnQ="),
        SystemLogEvent("app", "-----END PRIVATE KEY-----"),
    ]
    monkeypatch.setattr(
        systemlog,
        "read_newest_first",
        lambda *_, **__: ((BASE_TIME, event) for event in events[::-1]),
    )

    def read_lines(**arguments):
        result = call_tool("read-log", source=systemlog.LOG_NAME, **arguments)["lines"]
        return [line.removeprefix(f"{Timestamp(BASE_TIME)} ") for line in result]

    shop_lines = ["shop.service app: settings:", "shop.service app: password = [redacted]"]
    assert read_lines()[:3] == ["kernel: out of memory", *shop_lines]
    assert "c2hvcnQ" not in str(read_lines())
    assert read_lines(containing="SHOP") == shop_lines
    assert read_lines(containing="shop", lines=1) == shop_lines[1:]
    assert read_lines(containing="horse") == []


def test_read_log_file_source_rejects_time_and_level_filters(call_tool, tmp_path):
    (log_path := tmp_path / "app.log").write_text("a line\n")

    for filter_arguments in ({"until": "1h"}, {"errors_only": True}):
        assert (
            "require the source"
            in call_tool("read-log", source=str(log_path), **filter_arguments)["summary"]
        )


def test_event_log_channels_are_merged_by_time():
    channels = {"System": FakeChannel(), "Application": FakeChannel()}
    for second, name in enumerate([*channels] * 3):
        channels[name].add_entry(
            build_event_xml(second, time=BASE_TIME + second, level=2 if second < 3 else 4)
        )

    def read_messages(until=None, errors_only=False, max_count=9):
        merged = event_records.merge_channels(channels, until, errors_only, max_count)
        return "".join(event.message for _, event in merged)

    assert (read_messages(), read_messages(max_count=1)) == ("543210", "54")
    assert (read_messages(until=BASE_TIME + 3), read_messages(errors_only=True)) == ("3210", "210")


def test_read_log_unconfigured_file_is_rejected(call_tool, tmp_path):
    (tmp_path / "notes.txt").write_text("private\n")

    for source in (tmp_path / "notes.txt", tmp_path / "a.log" / ".." / "notes.txt"):
        assert "unknown source" in call_tool("read-log", source=str(source))["summary"]


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="needs root")
def test_read_log_symlink_owned_by_other_user_is_not_followed(call_tool, tmp_path):
    (tmp_path / "notes.txt").write_text("private\n")
    (link := tmp_path / "a.log").symlink_to("notes.txt")
    os.lchown(link, 12345, 12345)

    assert "is not read" in call_tool("read-log", source=str(link))["summary"]


def test_period_until_accepts_age_time_of_day_and_timestamp(instance, call_tool):
    ctx = instance.open_context()
    end_time = Timestamp(ctx.now().wall - 3 * HOUR)
    for offset_s, value in ((-300, 97.0), (-900, 3.0), (2 * HOUR, 100.0)):
        ctx.store.samples.add(end_time + offset_s, {"cpu_percent": [value]})
    ctx.store.records.add(
        ChangeRecord(Timestamp(end_time - 300), "file", "/etc/a", "/etc/a changed")
    )

    for until in ("3h", "3 hours ago", f"{end_time.to_local_datetime():%H:%M}", str(end_time)):
        history = call_tool("read-history", until=until, span="30 min", series="cpu_percent")
        assert [point["peak"] for point in history["points"]] == [3, 97]
        assert history["readings"]["cpu_percent"]["mean"] == 50
        assert "/etc/a changed" in str(call_tool("list-changes", until=until))
    assert "/etc/a" not in str(call_tool("list-changes"))
