"""A user account of the operating system."""

from typing import NamedTuple


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    home_directory: str
