"""What one host's run recorded. Every time is a Unix timestamp of the clock that hosts share."""

from enum import StrEnum

from msgspec import Struct


class Mode(StrEnum):
    RUN = "run"
    CYCLES = "cycles"


class Actor(StrEnum):
    OPERATOR = "operator"
    SYSTEMD = "systemd"
    WATCHER = "watcher"


class Interval(Struct, frozen=True):
    start: float
    end: float

    @property
    def duration_s(self):
        return self.end - self.start

    def __contains__(self, timestamp):
        return self.start <= timestamp < self.end


class Event(Interval, frozen=True):
    """One fault or piece of routine work. It ends when the next one starts."""

    name: str
    component: str | None = None
    """The component at fault, as a key of `server.UNITS` or a mount point. None if routine."""
    causes_outage: bool = False
    undone_at: float | None = None
    """When the operator began to undo the fault. None if the site recovered before that."""
    recovered_at: float | None = None
    is_settled: bool = True
    """False if the watcher still had an incident or an alert pending at the timeout."""


class Message(Struct, frozen=True):
    at: float
    severity: str
    """Apprise's type: info, success, warning or failure."""
    title: str
    body: str = ""
    is_accepted: bool = True

    @property
    def text(self):
        return f"{self.title}\n{self.body}"

    @property
    def is_page(self):
        return self.severity not in ("info", "success")


class Observation(Interval, frozen=True):
    """The status that one interface gave: status, check, metrics or dashboard."""

    interface: str
    status: str


class UnitStart(Struct, frozen=True):
    requested_at: float
    """When the previous invocation began to stop, or `at` if it had ended by itself."""
    at: float
    component: str
    actor: Actor


class Incident(Struct, frozen=True):
    id: str
    opened_at: float
    subject: str
    summary: str
    is_external: bool = False
    """Whether it concerns the outer machine, such as its CPU load. The rules ignore it then."""


class Trace(Struct, kw_only=True):
    seed: int
    mode: Mode
    events: list[Event] = []
    outages: list[Interval] = []
    messages: list[Message] = []
    receiver_outages: list[Interval] = []
    observations: list[Observation] = []
    cycles: list[Interval] = []
    unit_starts: list[UnitStart] = []
    incidents: list[Incident] = []
    job_trigger_count: int = 0
    job_run_count: int = 0
    monitored_interval: Interval | None = None
    """From the watcher's start to its report."""
    reported_availability_percent: float | None = None
    error: str = ""
    """The traceback that ended the run before its last event."""

    def get_event(self, timestamp):
        return next((e for e in reversed(self.events) if e.start <= timestamp), self.events[0])

    def get_messages(self, interval):
        """Return the accepted messages in `interval`, unless only about external incidents."""
        return [
            message
            for message in self.messages
            if message.is_accepted and message.at in interval and not self._is_external(message)
        ]

    def get_outage(self, timestamp):
        return next((outage for outage in self.outages if timestamp in outage), None)

    def get_downtime_s(self, interval):
        return sum(
            max(0, min(outage.end, interval.end) - max(outage.start, interval.start))
            for outage in self.outages
        )

    def has_external_title(self, message):
        """Return whether the first cited incident, which sets a digest's title, is external."""
        incidents = self._list_cited_incidents(message)
        return (
            bool(incidents) and min(incidents, key=lambda i: message.text.index(i.id)).is_external
        )

    def _is_external(self, message):
        incidents = self._list_cited_incidents(message)
        return bool(incidents) and all(incident.is_external for incident in incidents)

    def _list_cited_incidents(self, message):
        return [incident for incident in self.incidents if incident.id in message.text]
