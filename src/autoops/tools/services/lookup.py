"""Finds a configured service by name or by pid."""

from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.errors import AutoopsError, HostError
from autoops.host.services import is_same_service
from autoops.tools.services.backends.factory import open_backend


def find_service(ctx: Context, name: str) -> ServiceConfig | None:
    """Return the service that an operator means by `name`: `Nginx.service` finds `nginx`."""
    matches = (service for service in ctx.config.services if is_same_service(service.name, name))
    return ctx.config.find_service(name) or next(matches, None)


def require_service(ctx: Context, name: str) -> ServiceConfig:
    if service := find_service(ctx, name):
        return service
    raise AutoopsError(
        f'"{name}" is not configured; add it to {ctx.home.config_file} as a [[service]]'
    )


def find_service_by_pid(ctx: Context, pid: int) -> ServiceConfig | None:
    # Commands come first: one without its own scope is also inside the unit of another service.
    for service in sorted(ctx.config.services, key=lambda service: not service.command):
        try:
            with open_backend(ctx, service) as backend:
                if backend.owns_process(pid):
                    return service
        except HostError:
            continue
    return None
