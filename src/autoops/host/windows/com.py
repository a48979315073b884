"""COM automation by name.

This uses only pythoncom: win32com.client unpickles a cache from the temporary directory, and every
user can write to SYSTEM's temporary directory.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

lazy import pythoncom

from autoops import codec
from autoops.errors import HostError
from autoops.host import commands


class ComError(HostError):
    def __init__(self, member: str, code: int) -> None:
        self.code = code & 0xFFFF_FFFF
        super().__init__(f"{member} failed with 0x{self.code:08X}")


class ComObject:
    """A COM object.

    Call it to read a property or call a method; iterate over it for a collection.
    """

    def __init__(self, dispatch: Any) -> None:
        self._dispatch = dispatch

    @classmethod
    def create(cls, name: str) -> ComObject:
        with _translate_errors(name) as com:
            com.CoInitialize()  # required once for each thread; repeating it is harmless
            return cls(com.CoCreateInstance(name, None, com.CLSCTX_SERVER, com.IID_IDispatch))

    def __call__(self, member: str, *arguments: object) -> Any:
        with _translate_errors(member) as com:
            dispatch_id = self._dispatch.GetIDsOfNames(member)
            flags = com.DISPATCH_METHOD | com.DISPATCH_PROPERTYGET
            return _wrap_value(com, self._dispatch.Invoke(dispatch_id, 0, flags, True, *arguments))

    def __iter__(self) -> Iterator[Any]:
        with _translate_errors("_NewEnum") as com:
            dispatch_flags = com.DISPATCH_METHOD | com.DISPATCH_PROPERTYGET
            unknown = self._dispatch.Invoke(com.DISPID_NEWENUM, 0, dispatch_flags, True)
            enumerator = unknown.QueryInterface(com.IID_IEnumVARIANT)
            while batch := enumerator.Next(1):
                yield _wrap_value(com, batch[0])

    def set_property(self, member: str, value: object) -> None:
        with _translate_errors(member) as com:
            dispatch_id = self._dispatch.GetIDsOfNames(member)
            self._dispatch.Invoke(dispatch_id, 0, com.DISPATCH_PROPERTYPUT, False, value)


def query_in_child_process[T](module: str, result_type: type[T], timeout_s: float) -> T:
    """Run `module`, and return the value that it passes to `write_query_result`.

    A child process is used because a COM call has no timeout, and its libraries stay loaded.
    """
    result = commands.run(commands.build_module_command(module), timeout_s=timeout_s)
    return codec.decode(result.require_success().stdout, result_type)


def write_query_result(subject: str, query: Callable[[], object]) -> None:
    try:
        sys.stdout.write(codec.encode(query()))
    except HostError as error:
        sys.exit(f"cannot query {subject}: {error}")


def _wrap_value(com: Any, value: object) -> Any:
    return ComObject(value) if isinstance(value, com.TypeIIDs[com.IID_IDispatch]) else value


@contextmanager
def _translate_errors(member: str) -> Iterator[Any]:
    try:
        yield pythoncom
    except pythoncom.com_error as error:
        code, _, details, _ = error.args
        raise ComError(member, (details and details[5]) or code) from None
