import linecache
import time


def wait_until(condition, timeout_s=60.0):
    """Poll `condition` and return its first true value, or fail after `timeout_s`.

    The timeout only ends a failing test. It is not a performance requirement.
    """
    deadline, interval_s = time.monotonic() + timeout_s, 0.01
    while not (value := condition()):
        assert time.monotonic() < deadline, (
            f"still {value!r} after {timeout_s} s: {_describe_callable(condition)}"
        )
        time.sleep(interval_s)
        interval_s = min(interval_s * 1.5, 0.25)
    return value


def _describe_callable(function):
    """Return the location and first source line of `function`, or its repr if it has no code."""
    if not (code := getattr(function, "__code__", None)):
        return repr(function)
    line = linecache.getline(code.co_filename, code.co_firstlineno).strip()
    return f"{code.co_filename}:{code.co_firstlineno}: {line}"
