"""Validates the addresses of probes."""

from urllib.parse import SplitResult, urlsplit

DEFAULT_PORTS = {
    "http": 80,
    "https": 443,
    "mysql": 3306,
    "postgresql": 5432,
    "redis": 6379,
    "smtp": 25,
}
_SCHEMES = (*DEFAULT_PORTS, "tcp", "unix")
_EXAMPLE = 'write it like "http://127.0.0.1:8080/health" or "tcp://db.internal:5432"'


def validate_address(name: str, address: str) -> None:
    """Raise `ValueError` if `address` is invalid. The message omits it, as it may be secret."""
    try:
        url = urlsplit(address)
        port = url.port
    except ValueError:  # its text quotes the port, which may be part of a password with a slash
        raise ValueError(
            f"{name} is not an address: its host or port is malformed; {_EXAMPLE}"
        ) from None
    if url.scheme not in _SCHEMES:
        schemes = ", ".join(f"{scheme}://" for scheme in _SCHEMES)
        raise ValueError(f"{name} must start with one of {schemes}; {_EXAMPLE}")
    if url.scheme == "unix":
        if url.netloc or not url.path.startswith("/"):
            raise ValueError(f'{name} needs an absolute path, as in "unix:///run/app.sock"')
        return
    if not url.hostname or " " in url.netloc:
        raise ValueError(f'{name} needs a host, as in "{url.scheme}://127.0.0.1:PORT"')
    if url.scheme == "tcp" and not port:
        raise ValueError(f"{name} needs a port; {_EXAMPLE}")
    # PostgreSQL selects its authentication method by user name, so its address may contain one.
    if url.password is not None or (url.username is not None and url.scheme != "postgresql"):
        raise ValueError(
            f"remove the user and password from {name}: a request for authentication, such as"
            " HTTP 401, counts as a healthy response"
        )


def get_port(url: SplitResult) -> int | None:
    return url.port or DEFAULT_PORTS.get(url.scheme)
