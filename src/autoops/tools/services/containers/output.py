"""Reads a container's last output, as evidence."""

from collections.abc import Sequence

from autoops.errors import HostError
from autoops.host.containers.client import EngineResponseError
from autoops.tools.services.containers.container import Container
from autoops.tools.services.containers.inventory import ContainerInventory


def read_last_lines(inventory: ContainerInventory, name: str, line_count: int) -> list[str]:
    """Return no lines if the engine or its logging driver cannot provide them."""
    try:
        lines = inventory.engine.read_log(name, tail_count=line_count)
        return [line.text for line in lines]
    except HostError:
        return []


def read_merged_lines(
    inventory: ContainerInventory, containers: Sequence[Container], max_line_count: int
) -> list[str]:
    """Return the last lines of `containers` in order of time, after the name if there are several.

    Each container gets an equal share of `max_line_count`. Raise `HostError` if none can be read.
    """
    rows: list[tuple[int, str]] = []
    errors = []
    for container in containers:
        prefix = f"{container.name}: " if len(containers) > 1 else ""
        tail_count = max(1, max_line_count // len(containers))
        try:
            lines = inventory.engine.read_log(container.id, tail_count=tail_count)
            rows.extend((line.time_ns, prefix + line.text) for line in lines)
        except EngineResponseError as error:
            errors.append(error)
    if errors and len(errors) == len(containers):
        raise errors[0]
    return [text for _, text in sorted(rows, key=lambda row: row[0])]
