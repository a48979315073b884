"""The parts of the Docker Engine API's responses that autoops reads. Podman sends the same."""

from datetime import datetime

from msgspec import Struct, field

PROJECT_LABEL = "com.docker.compose.project"
SERVICE_LABEL = "com.docker.compose.service"
DEPENDS_ON_LABEL = "com.docker.compose.depends_on"
CONFIG_FILES_LABEL = "com.docker.compose.project.config_files"
ONE_OFF_LABEL = "com.docker.compose.oneoff"
_VERSION_LABEL = "com.docker.compose.version"


class ApiObject(Struct, frozen=True, rename="pascal", gc=False):
    """Go encodes an empty list or map as null, so such fields are optional."""


class ContainerSummary(ApiObject, frozen=True):
    id: str
    names: tuple[str, ...] | None = None
    state: str = ""
    """`created`, `running`, `paused`, `restarting`, `removing`, `exited` or `dead`."""
    status: str = ""
    """Text such as `Up 2 hours (unhealthy)`."""
    image: str = ""
    labels: dict[str, str] | None = None

    @property
    def name(self) -> str:
        # A legacy link adds an alias of the form `/parent/alias`.
        names = (name.removeprefix("/") for name in self.names or ())
        return next((name for name in names if "/" not in name), self.id[:12])

    @property
    def project(self) -> str | None:
        labels = self.labels or {}
        # `docker run` copies the project and version labels from an image that Compose built.
        is_inherited = _VERSION_LABEL in labels and ONE_OFF_LABEL not in labels
        return None if is_inherited else labels.get(PROJECT_LABEL)

    @property
    def is_one_off(self) -> bool:
        """Whether `compose run` created the container."""
        return (self.labels or {}).get(ONE_OFF_LABEL, "").lower() == "true"


class HealthcheckResult(ApiObject, frozen=True):
    exit_code: int = 0
    output: str = ""
    end: str = ""


class ContainerHealth(ApiObject, frozen=True):
    status: str = ""
    """`starting`, `healthy` or `unhealthy`."""
    failing_streak: int = 0
    log: tuple[HealthcheckResult, ...] | None = None


class ContainerRunState(ApiObject, frozen=True):
    status: str = ""
    pid: int = 0
    exit_code: int = 0
    error: str = ""
    is_oom_killed: bool = field(default=False, name="OOMKilled")
    started_at: str = ""
    finished_at: str = ""
    health: ContainerHealth | None = None


class HealthcheckSettings(ApiObject, frozen=True):
    """Zero selects the engine's default."""

    interval_ns: int = field(default=0, name="Interval")
    timeout_ns: int = field(default=0, name="Timeout")
    start_period_ns: int = field(default=0, name="StartPeriod")
    retries: int = 0
    test: tuple[str, ...] | None = None


class ContainerSettings(ApiObject, frozen=True):
    healthcheck: HealthcheckSettings | None = None
    image: str = ""
    has_tty: bool = field(default=False, name="Tty")
    labels: dict[str, str] | None = None
    stop_signal: str | int = ""
    stop_timeout: int | None = None


class RestartPolicy(ApiObject, frozen=True):
    name: str = ""
    maximum_retry_count: int = 0


class LogSettings(ApiObject, frozen=True):
    type: str = ""
    config: dict[str, str] | None = None


class PortBinding(ApiObject, frozen=True):
    host_port: str = ""


class HostSettings(ApiObject, frozen=True):
    port_bindings: dict[str, tuple[PortBinding, ...] | None] | None = None
    auto_remove: bool = False
    restart_policy: RestartPolicy = RestartPolicy()
    log_config: LogSettings | None = None


class ContainerDetails(ApiObject, frozen=True):
    id: str
    created: str = ""
    raw_name: str = field(default="", name="Name")
    state: ContainerRunState = ContainerRunState()
    config: ContainerSettings = ContainerSettings()
    host_config: HostSettings = HostSettings()
    restart_count: int = 0
    """Restarts by the restart policy since the last start on request."""
    log_path: str = ""
    hostname_path: str = ""

    @property
    def name(self) -> str:
        return self.raw_name.removeprefix("/")


class EventActor(ApiObject, frozen=True):
    id: str = field(default="", name="ID")
    attributes: dict[str, str] | None = None


class ContainerEvent(ApiObject, frozen=True):
    action: str = ""
    """Such as `start`, `kill`, `die`, `stop` or `health_status: unhealthy`."""
    actor: EventActor = EventActor()
    time_ns: int = field(default=0, name="timeNano")
    health_status: str = ""
    """Podman sends this after every healthcheck, whether or not it has changed."""


class LogLine(Struct, frozen=True):
    time_ns: int
    text: str


def parse_time_ns(text: str) -> int:
    """Convert an RFC 3339 time to nanoseconds since 1970. Go's zero time and bad input give 0."""
    try:
        whole_s = int(datetime.fromisoformat(text).replace(microsecond=0).timestamp())
    except ValueError, OverflowError, OSError:
        return 0
    fraction = text.partition(".")[2]
    digits = fraction[: len(fraction) - len(fraction.lstrip("0123456789"))]
    return max(0, whole_s * 10**9 + int(digits[:9].ljust(9, "0")))
