"""`[[service]]`."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from autoops.config.addresses import validate_address
from autoops.config.base import ConfigChoice, ConfigTable, RepairPolicy
from autoops.units import DAY, MINUTE, Duration, Percent, Size

_POSITIVE_FIELDS = (
    "probe_interval",
    "probe_timeout",
    "probe_failures",
    "max_memory",
    "max_cpu",
    "start_timeout",
    "max_restarts",
    "restart_window",
)


_DEFAULT_START_TIMEOUT = Duration(90)


class RestartTrigger(ConfigChoice):
    """The kinds of finding that `restart_on` may list."""

    CRASHED = "crashed"
    HUNG = "hung"
    PROBE_ERROR = "probe_error"


class ServiceConfig(ConfigTable, frozen=True):
    name: str
    """A systemd unit or a Windows service; with `command` or a container, any name."""
    repair: RepairPolicy = RepairPolicy.AUTO
    """Restart at once (`auto`), if drilled (`proven`), after approval (`ask`), or `never`."""
    restart_on: tuple[RestartTrigger, ...] = (RestartTrigger.CRASHED, RestartTrigger.HUNG)
    """The kinds of failure that cause a restart."""
    restart_stopped: bool = False
    """Also restart the service after a clean stop."""
    depends_on: tuple[str, ...] = ()
    """Configured services that this one needs. Its failure joins the incident of a failed one."""
    drill: bool = False
    """A drill may kill the service and, on request, suspend it or break its configuration."""

    command: tuple[str, ...] = ()
    """The command with which autoops starts the service, if no service manager does."""
    directory: Path | None = None
    """The working directory of `command`. The default is the configuration's directory."""
    env: dict[str, str] = {}
    """Added to the clean environment that `command` gets."""
    user: str | None = None
    """The user that runs `command`. The default is the user that runs autoops."""

    container: str | None = None
    """The name of the Docker or Podman container that is the service."""
    compose_project: str | None = None
    """The name of the Compose project whose containers together are the service."""

    probe: str | None = None
    """An address that answers while the service works. Its scheme selects the protocol."""
    probe_command: tuple[str, ...] = ()
    """Instead of `probe`: a program that exits with 0 while the service works."""
    probe_directory: Path | None = None
    """Where `probe_command` runs. The loader sets the default, the configuration's directory."""
    probe_status: tuple[int, ...] = ()
    """The HTTP statuses that pass; by default, all under 500."""
    probe_contains: str | None = None
    """Text that the HTTP body, or the output of `probe_command`, must contain."""
    probe_interval: Duration = Duration(5)
    """The time from one probe to the next."""
    probe_timeout: Duration = Duration(3)
    probe_failures: int = 3
    """This many consecutive failed probes are a finding."""
    probe_ca: Path | None = None
    """A PEM file with the CAs to trust for an https:// probe, instead of the system's CAs."""
    cert_warning: Duration = Duration(14 * DAY)
    """A certificate that expires within this time is a finding."""

    max_memory: Size | None = None
    """The limit for all processes of the service together, without page cache."""
    max_cpu: Percent | None = None
    """The limit as a percentage of one core."""
    limit_for: Duration = Duration(MINUTE)
    """How long the service may exceed `max_memory` or `max_cpu`."""

    config: tuple[Path, ...] = ()
    """Files and directories whose last good version is saved."""
    rollback: RepairPolicy = RepairPolicy.ASK
    """Whether changes since that version are reverted when they stop the service from starting."""

    start_timeout: Duration = _DEFAULT_START_TIMEOUT
    """How long the service may take to start and to pass its first probe."""
    stop_timeout: Duration = Duration(10)
    """How long a `command`, or a hung service, gets to stop before it is killed."""
    stable_for: Duration = Duration(5)
    """How long the service must stay healthy for a restart to count as successful."""
    max_restarts: int = 5
    """The limit both for one incident and within `restart_window`."""
    restart_window: Duration = Duration(10 * MINUTE)
    """The sliding window in which restarts are counted."""
    backoff: Duration = Duration(1)
    """The delay before an incident's second restart. It doubles with each further restart."""

    def __post_init__(self) -> None:
        if not 0 < len(self.name.encode()) <= 200 or self.name != self.name.strip():
            raise ValueError("name must be 1 to 200 bytes long, with no space at either end")
        if not self.name.isprintable() or "/" in self.name:
            raise ValueError('name must be a service\'s name, such as "nginx", not a path')
        for key in _POSITIVE_FIELDS:
            if (value := getattr(self, key)) is not None and value <= 0:
                raise ValueError(f"{key} must be more than 0")
        if self.rollback in (RepairPolicy.AUTO, RepairPolicy.PROVEN) and not self.config:
            raise ValueError('rollback needs the files to keep, as in config = ["/etc/nginx"]')
        self._validate_probe()
        self._validate_command()
        self._validate_container()

    @property
    def is_system_service(self) -> bool:
        """Whether systemd or the Service Control Manager runs the service."""
        return not (self.command or self.is_containerized)

    @property
    def is_containerized(self) -> bool:
        return self.container is not None or self.compose_project is not None

    @property
    def has_probe(self) -> bool:
        return self.probe is not None or bool(self.probe_command)

    def _validate_probe(self) -> None:
        if self.probe is not None:
            validate_address("probe", self.probe)
        if self.probe_command:
            if self.probe is not None:
                raise ValueError("probe and probe_command are both set; keep one")
            if not self.probe_command[0].strip() or "\0" in "".join(self.probe_command):
                raise ValueError('probe_command must be a command, as in ["pg_isready", "-q"]')
        elif self.probe_directory:
            raise ValueError("probe_directory applies only to a service with a probe_command")
        is_http = urlsplit(self.probe or "").scheme in ("http", "https", "unix")
        if self.probe_status and not is_http:
            raise ValueError("probe_status needs an http://, https:// or unix:// probe")
        for status in self.probe_status:
            if not 100 < status < 600:
                raise ValueError(f"probe_status has {status}, expected an HTTP status such as 200")
        if self.probe_contains == "":
            raise ValueError("probe_contains is empty, which every response matches; remove it")
        if self.probe_contains and not (is_http or self.probe_command):
            raise ValueError(
                "probe_contains needs an http://, https:// or unix:// probe, or a probe_command"
            )

    @property
    def has_custom_start_timeout(self) -> bool:
        """Whether the user set `start_timeout`, which declares a start of that length normal."""
        return self.start_timeout != _DEFAULT_START_TIMEOUT

    def _validate_command(self) -> None:
        if not self.command:
            if self.directory or self.env or self.user:
                raise ValueError("directory, env and user apply only to a service with a command")
            return
        if re.search(r'[\\:*?"<>|]', self.name):
            raise ValueError(
                'name is used as a log file name, so it cannot contain \\ : * ? " < > |'
            )
        if not self.command[0].strip():
            raise ValueError('command must start with a program, as in ["python3", "worker.py"]')
        if any("\0" in text for text in (*self.command, *self.env, *self.env.values())):
            raise ValueError("command and env cannot contain a NUL character")
        if any(not name or "=" in name for name in self.env):
            raise ValueError('env takes names and values, as in { PORT = "8080" }')

    def _validate_container(self) -> None:
        names = {"container": self.container, "compose_project": self.compose_project}
        keys = [key for key, name in names.items() if name is not None]
        for key in keys:
            if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,252}", names[key] or "", re.ASCII):
                raise ValueError(
                    f'{key} is "{names[key]}", expected one name of letters, digits and _ . -'
                )
        if len(keys := keys + ["command"] * bool(self.command)) > 1:
            raise ValueError(f"{keys[0]} and {keys[1]} are both set; keep one")


def validate_unique_containers(services: tuple[ServiceConfig, ...]) -> None:
    """Raise `ValueError` if two services name the same container or Compose project."""
    owners: dict[str, str] = {}
    for service in services:
        target = service.container or f"compose_project {service.compose_project}".lower()
        if service.is_containerized and owners.setdefault(target, service.name) != service.name:
            raise ValueError(
                f'"{owners[target]}" and "{service.name}" both have {target}; keep one'
            )
