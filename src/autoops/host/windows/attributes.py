"""Windows stores nothing useful in extended attributes. For ACLs, see `file_metadata`."""

from autoops.host.types.trees import ExtendedAttributes


def read(source: object) -> ExtendedAttributes:
    del source
    return ()


def write(target: object, attributes: ExtendedAttributes, mode: int) -> int:
    del target, attributes
    return mode
