"""A process may have 16 million handles, so there is nothing to raise or to report."""

from autoops.host.types.resources import DescriptorUsage


def raise_limit() -> None:
    pass


def get_usage() -> DescriptorUsage | None:
    return None
