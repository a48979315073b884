"""Windows has no units, so nothing is attributed to one."""


def get_unit(pid: int) -> str | None:
    del pid
    return None


def find_writer_units(path: str) -> set[str]:
    del path
    return set()
