"""`[containers]`."""

from urllib.parse import quote, unquote, urlsplit

from autoops.config.base import ConfigTable

_DEFAULT_TCP_PORT = 2375


class ContainersConfig(ConfigTable, frozen=True):
    socket: str | None = None
    """The API of Docker or Podman. The default is `DOCKER_HOST`, then the usual sockets."""
    ignore: tuple[str, ...] = ()
    """Names or glob patterns of containers whose failures are not reported."""

    def __post_init__(self) -> None:
        if self.socket is not None:
            normalize_engine_address("socket", self.socket)
        if not all(pattern.strip() for pattern in self.ignore):
            raise ValueError('ignore has an empty name, expected one such as "ci-*"')


def normalize_engine_address(key: str, address: str) -> str:
    """Return `address` as `unix:///PATH` or `tcp://HOST:PORT`, or raise `ValueError` for `key`."""
    text = address.strip()
    try:
        url = urlsplit(f"unix://{quote(text)}" if text.startswith("/") else text)
        if url.scheme == "unix" and not url.netloc and url.path[1:] and "\0" not in text:
            return f"unix://{quote(unquote(url.path))}"
        if url.scheme in ("tcp", "http") and url.hostname and "@" not in url.netloc:
            return f"tcp://{url.netloc}" + ("" if url.port else f":{_DEFAULT_TCP_PORT}")
    except ValueError:
        pass
    if text.lower().startswith("npipe:"):
        raise ValueError(
            f'{key} is "{address}", but named pipes are not supported; '
            f'use "tcp://127.0.0.1:{_DEFAULT_TCP_PORT}"'
        )
    raise ValueError(
        f'{key} is "{address}", expected an address such as "unix:///run/docker.sock" '
        f'or "tcp://127.0.0.1:{_DEFAULT_TCP_PORT}"'
    )
