"""Tells a requested stop from a crash. The exit code cannot: `docker stop` gives 0, 137 or 143."""

from collections.abc import Sequence

from autoops.host.containers.model import ContainerDetails, ContainerEvent, parse_time_ns
from autoops.tools.services.containers.container import ExitCause

_KILL_DELAY_NS = 5 * 10**9
_SIGNAL_OFFSET = 128
_SIGNAL_NUMBERS = {
    "HUP": 1,
    "INT": 2,
    "QUIT": 3,
    "ABRT": 6,
    "KILL": 9,
    "USR1": 10,
    "SEGV": 11,
    "USR2": 12,
    "TERM": 15,
    "WINCH": 28,
    "PWR": 30,
    "RTMIN+3": 37,
}
"""Linux's numbers, which a container uses whatever the host of autoops is."""


def is_stop_request(event: ContainerEvent, details: ContainerDetails) -> bool:
    """Return whether `event` is a stop, or the delivery of the container's stop signal."""
    if event.action != "kill":
        return event.action == "stop"
    name = str(details.config.stop_signal or "TERM").upper().removeprefix("SIG")
    return (event.actor.attributes or {}).get("signal") == str(_SIGNAL_NUMBERS.get(name, name))


def classify_exit(
    details: ContainerDetails, events: Sequence[ContainerEvent], *, was_signalled: bool | None
) -> ExitCause:
    """Return why the last run ended, from its `events` and Docker's flag `was_signalled`."""
    if any(is_stop_request(event, details) for event in events):
        return ExitCause.ENGINE_SHUTDOWN if was_signalled is False else ExitCause.REQUESTED
    if was_signalled is False or has_exit_event(events):
        return ExitCause.UNREQUESTED
    if was_signalled:
        return ExitCause.REQUESTED
    return ExitCause.UNREQUESTED if details.state.is_oom_killed else ExitCause.UNKNOWN


def classify_podman_exit(
    details: ContainerDetails, events: Sequence[ContainerEvent], *, was_stopped: bool | None
) -> ExitCause:
    """Return why the last run ended, from its `events` and Podman's flag `was_stopped`."""
    actions = [event.action for event in events]
    # Podman 4 omits `stop` if its own cleanup process is faster. The stop then cleans up again.
    if "stop" in actions or (was_stopped is None and actions.count("cleanup") > 1):
        return ExitCause.REQUESTED
    finished_ns = parse_time_ns(details.state.finished_at)
    is_kill_command = _get_signal_name(details) == "KILL" and any(
        event.action == "kill" and abs(event.time_ns - finished_ns) < _KILL_DELAY_NS
        for event in events
    )
    if was_stopped and not is_kill_command:
        return ExitCause.REQUESTED
    is_known = was_stopped is not None or has_exit_event(events) or details.state.is_oom_killed
    return ExitCause.UNREQUESTED if is_known else ExitCause.UNKNOWN


def has_exit_event(events: Sequence[ContainerEvent]) -> bool:
    return any(event.action in ("die", "died") for event in events)


def find_last_exit_code(events: Sequence[ContainerEvent]) -> int | None:
    attributes = (
        event.actor.attributes or {} for event in reversed(events) if event.action == "die"
    )
    code = next(attributes, {}).get("exitCode", "")
    return int(code) if code.isdecimal() else None


def was_killed(details: ContainerDetails) -> bool:
    """Return whether an external signal ended the process, so that its output is not the cause."""
    return _get_signal_name(details) in ("KILL", "TERM")


def describe_exit(details: ContainerDetails) -> str:
    state = details.state
    if state.is_oom_killed and state.exit_code:
        return "ran out of memory"
    if name := _get_signal_name(details):
        return f"was killed by SIG{name} (exit code {state.exit_code})"
    return f"exited with code {state.exit_code}"


def _get_signal_name(details: ContainerDetails) -> str:
    number = details.state.exit_code - _SIGNAL_OFFSET
    return next((name for name, value in _SIGNAL_NUMBERS.items() if value == number), "")
