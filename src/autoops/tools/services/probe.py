"""Runs the probe that a service's configuration describes."""

import time
from pathlib import Path

from autoops.config.services import ServiceConfig
from autoops.errors import HostError, format_error
from autoops.units import Duration
lazy from autoops.host.probes import ProbeResult, probe_url
lazy from autoops.tools.plugins.runner import run_command


def probe_service(service: ServiceConfig, timeout_s: float | None = None) -> ProbeResult:
    """Run the probe, which never raises. `timeout_s` overrides `service.probe_timeout`."""
    timeout_s = timeout_s or service.probe_timeout
    if service.probe_command:
        return _run_probe_command(service, timeout_s)
    return probe_url(
        service.probe or "",
        timeout_s,
        service.probe_ca,
        expected_statuses=service.probe_status,
        expected_text=service.probe_contains,
    )


def describe_probe(service: ServiceConfig) -> str:
    """Return the probe's address or program, without query or arguments, which may be secret."""
    if service.probe_command:
        return Path(service.probe_command[0]).name
    return (service.probe or "").partition("?")[0]


def _run_probe_command(service: ServiceConfig, timeout_s: float) -> ProbeResult:
    directory, start_s = service.probe_directory or Path.cwd(), time.monotonic()
    try:
        result = run_command(service.probe_command, directory, timeout_s)
    except (HostError, OSError) as error:
        if time.monotonic() - start_s >= timeout_s:
            return ProbeResult(f"no answer in {Duration(timeout_s)}", is_unresponsive=True)
        return ProbeResult(format_error(error))
    error_message, expected_text = "", service.probe_contains
    if result.exit_code:
        suffix = f": {result.error_summary}" if (result.stdout + result.stderr).strip() else ""
        error_message = f"exit code {result.exit_code}{suffix}"
    elif expected_text is not None and expected_text not in result.stdout:
        error_message = f'its output does not contain "{expected_text}"'
    return ProbeResult(error_message, duration_s=time.monotonic() - start_s)
