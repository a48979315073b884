"""A package manager's record of one path."""

from msgspec import Struct


class PackageFileRecord(Struct, frozen=True, gc=False):
    path: str
    package: str
    is_recent: bool
    """The package was installed or upgraded in the requested period."""
    digest: str = ""
    """`algorithm:hex`, with a `hashlib` name. Set only for a regular file of a recent package."""
