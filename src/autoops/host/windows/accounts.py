"""Windows files have no numeric owner, so there is nothing to translate."""

import sys

assert sys.platform == "win32"


def get_owner_names(uid: int, gid: int) -> tuple[str, str]:
    del uid, gid
    return "", ""


def get_owner_ids(user: str, group: str, uid: int, gid: int) -> tuple[int, int]:
    del user, group
    return uid, gid
