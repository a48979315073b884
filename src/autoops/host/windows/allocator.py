"""No-ops: Windows has no exec, and its heap returns freed memory automatically."""


def exec_module(module: str, *arguments: str) -> None:
    del module, arguments


def configure_process(name: str) -> None:
    del name


def trim_heap() -> None:
    pass
