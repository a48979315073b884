"""Creates the backend for a service."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.host.services import ServiceManager
from autoops.tools.services.backends.base import ServiceBackend
from autoops.tools.services.backends.command import CommandBackend
from autoops.tools.services.backends.system import SystemBackend
lazy from autoops.tools.services.backends.container import ContainerBackend


def create_backend(manager: ServiceManager, ctx: Context, service: ServiceConfig) -> ServiceBackend:
    if service.is_containerized:
        return ContainerBackend(ctx, service)
    return CommandBackend(ctx, service) if service.command else SystemBackend(ctx, service, manager)


@contextmanager
def open_backend(ctx: Context, service: ServiceConfig) -> Iterator[ServiceBackend]:
    with closing(ServiceManager()) as manager:
        yield create_backend(manager, ctx, service)
