"""getpwuid(3) and related calls, cached because a lookup may query a directory server."""

import grp
import pwd
import sys
from contextlib import suppress
from functools import cache

assert sys.platform == "linux"


@cache
def get_owner_names(uid: int, gid: int) -> tuple[str, str]:
    user = group = ""
    with suppress(KeyError):
        user = pwd.getpwuid(uid).pw_name
    with suppress(KeyError):
        group = grp.getgrgid(gid).gr_name
    return user, group


@cache
def get_owner_ids(user: str, group: str, uid: int, gid: int) -> tuple[int, int]:
    with suppress(KeyError, ValueError):
        uid = pwd.getpwnam(user).pw_uid
    with suppress(KeyError, ValueError):
        gid = grp.getgrnam(group).gr_gid
    return uid, gid
