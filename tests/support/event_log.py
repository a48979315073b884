"""Fake Event Log channels and entries."""

from datetime import UTC, datetime

BASE_TIME = datetime(2025, 3, 1, 12, tzinfo=UTC).timestamp()


def build_event_xml(
    text="it broke", *, level=2, time=BASE_TIME, provider="Name='App'", keywords="0x80000000000000"
):
    time_text = datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%S.1234567Z")
    return (
        "<Event xmlns='http://schemas.microsoft.com/win/2004/08/events/event'><System>"
        f"<Provider {provider}/><EventID Qualifiers='49152'>1000</EventID><Level>{level}</Level>"
        f"<Keywords>{keywords}</Keywords><TimeCreated SystemTime='{time_text}'/></System>"
        f"<EventData><Data Name='param1'>{text}</Data></EventData></Event>"
    )


class FakeEntry:
    def __init__(self, record_id, text, message=""):
        self.record_id, self._xml, self._message = record_id, text, message

    def render_xml(self):
        return self._xml

    def format_message(self, provider):
        return self._message

    def create_bookmark(self):
        return str(self.record_id)


class FakeChannel:
    def __init__(self):
        self.entries, self.write_count, self.time = [], 0, BASE_TIME

    def log_event(self, text, **fields):
        self.time += 1
        self.add_entry(build_event_xml(text, time=self.time, **fields))

    def add_entry(self, text, message=""):
        self.write_count += 1
        self.entries.append(FakeEntry(self.write_count, text, message))

    def clear(self):
        self.entries, self.write_count = [], 0

    def read_newest_first(self):
        return reversed(self.entries)

    def read_oldest_first(self):
        return iter(self.entries)

    def read_from_bookmark(self, bookmark):
        bookmarks = [entry.create_bookmark() for entry in self.entries]
        return iter(self.entries[bookmarks.index(bookmark) :] if bookmark in bookmarks else ())
