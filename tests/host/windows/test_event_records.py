"""Reading and parsing the Event Log, with fake events in the documented format."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoops.host.windows import event_records
from autoops.host.windows.event_records import UNREADABLE_EVENT, parse_record
from tests.support.event_log import BASE_TIME, FakeChannel, build_event_xml


class CursorReader:
    def __init__(self, cursor=None, **channels):
        self.channels, self.cursor = channels, cursor
        assert self.read_events() == []

    def read_events(self, *, errors_only=True, limit=100):
        events, has_more = [], True
        while has_more:
            batch = event_records.read_events(self.cursor, self.channels, errors_only, limit)
            assert len(batch.events) <= limit
            events, self.cursor, has_more = [*events, *batch.events], batch.cursor, batch.has_more
        return events

    def read_messages(self, **options):
        return [event.message for event in self.read_events(**options)]


@pytest.fixture
def system_channel():
    return FakeChannel()


@pytest.mark.parametrize("cursor", [None, "", "1700000000 s=abc", '{"System": 7}', "[]"])
def test_read_without_valid_cursor_starts_at_end(system_channel, cursor):
    system_channel.log_event("old")
    reader = CursorReader(cursor, System=system_channel)
    system_channel.log_event("new")

    assert reader.read_messages() == ["new"]
    assert reader.read_messages() == []


def test_read_selects_errors_by_numeric_level(system_channel):
    reader = CursorReader(System=system_channel)
    for level, text in enumerate(["immer", "kritisch", "エラー", "Error", "Fehler"]):
        system_channel.log_event(text, level=level)
    system_channel.log_event("denied", level=0, keywords="0x8010000000000000")

    assert reader.read_messages() == ["kritisch", "エラー", "denied"]


def test_event_has_provider_id_channel_and_aliases(system_channel):
    reader = CursorReader(System=system_channel)
    provider = "Name='Microsoft-Windows-DistributedCOM' EventSourceName='DCOM'"
    system_channel.add_entry(
        build_event_xml(provider=provider), "Der Server\r\n\r\nantwortet nicht."
    )

    [event] = reader.read_events()

    assert (event.source, event.id) == ("Microsoft-Windows-DistributedCOM", "1000")
    assert (event.unit, event.message) == ("System", "Der Server antwortet nicht.")
    assert event.aliases == ("DistributedCOM", "DCOM")


@pytest.mark.parametrize(
    "illegal_character", ["\x00", "\x0f", "&#x1;", "&#27;", "\ud800", "\uffff"]
)
def test_parse_replaces_illegal_xml_characters(illegal_character):
    assert parse_record(build_event_xml(f"a{illegal_character}b")).values == ("a b",)


@pytest.mark.parametrize(
    "malformed_xml",
    ["", "<Event", build_event_xml("a < b"), build_event_xml(level="x"), "<Event/>"],
)
def test_read_malformed_event_reports_once_and_continues(system_channel, malformed_xml):
    reader = CursorReader(System=system_channel)
    system_channel.log_event("before")
    system_channel.add_entry(malformed_xml)

    assert reader.read_messages() == ["before", UNREADABLE_EVENT.message]
    system_channel.log_event("after")
    assert reader.read_messages() == ["after"]


def test_read_added_channel_starts_at_end(system_channel):
    reader, application = CursorReader(System=system_channel), FakeChannel()
    application.log_event("old")
    system_channel.log_event("new")
    reader.channels["Application"] = application

    assert reader.read_messages() == ["new"]


@given(
    st.lists(st.sampled_from(["error", "error", "notice", "read", "clear", "wrap"]), max_size=40),
    st.integers(1, 4),
)
def test_read_returns_each_retained_error_exactly_once(steps, limit):
    channels = {"System": FakeChannel(), "Application": FakeChannel()}
    reader, seen_messages = CursorReader(**channels), set()
    for index, step in enumerate([*steps, "read"]):
        channel = list(channels.values())[index % 3 == 0]
        if step == "read":
            records = [
                parse_record(entry.render_xml()) for c in channels.values() for entry in c.entries
            ]
            expected = {record.values[0] for record in records if record.is_error} - seen_messages
            assert sorted(reader.read_messages(limit=limit)) == sorted(expected)
            seen_messages |= expected
        elif step == "clear":
            channel.clear()
        elif step == "wrap":
            del channel.entries[:2]
        else:
            channel.log_event(str(index), level=2 if step == "error" else 4)


def test_read_latest_records_stops_at_since(system_channel):
    for text in "abcd":
        system_channel.log_event(text)

    records = event_records.read_latest_records(system_channel, since=BASE_TIME + 3)

    assert [record.values for _, record in records] == [("d",), ("c",)]
