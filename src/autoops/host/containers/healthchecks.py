"""Runs a container's healthcheck on demand. The engine's own interval may be minutes."""

from autoops.host.containers.client import ContainerEngine, EngineResponseError
from autoops.host.containers.model import ApiObject, ContainerDetails
from autoops.host.polling import wait_until


class _ExecInstance(ApiObject, frozen=True):
    id: str = ""
    running: bool = False
    exit_code: int | None = None


def get_healthcheck_command(details: ContainerDetails) -> tuple[str, ...]:
    """Return the healthcheck's arguments, or () if there is none or it is disabled."""
    match details.config.healthcheck and details.config.healthcheck.test:
        case ("CMD", *arguments):
            return tuple(arguments)
        case ("CMD-SHELL", *arguments):
            return ("/bin/sh", "-c", *arguments)
    return ()


def run_healthcheck(engine: ContainerEngine, details: ContainerDetails, timeout_s: float) -> bool:
    """Return whether the healthcheck exits with 0 within `timeout_s`. It is not killed then."""
    body = {"Cmd": get_healthcheck_command(details)}
    exec_id = engine.post_json(f"/containers/{details.id}/exec", body, _ExecInstance).id
    engine.post_json(f"/exec/{exec_id}/start", {"Detach": True}, _ExecInstance)

    def has_passed() -> bool:
        instance = engine.get_json(f"/exec/{exec_id}/json", _ExecInstance)
        return not instance.running and instance.exit_code == 0

    try:
        return bool(wait_until(has_passed, timeout_s, 0.1))
    except EngineResponseError:  # a restart of the container has killed and removed the instance
        return False
