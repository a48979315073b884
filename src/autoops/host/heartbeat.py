"""Fetches the heartbeat URL. Run as a child process, with the URL on standard input."""

import sys
from base64 import b64encode
from http.client import HTTPException
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import Request, urlopen

_TIMEOUT_S = 10


def fetch_url(url: str) -> None:
    """Fetch `url`. Send its `user:password@` as basic authentication, but not after a redirect."""
    parts = urlsplit(url)
    credentials, _, address = parts.netloc.rpartition("@")
    request = Request(parts._replace(netloc=address).geturl())
    if credentials:
        user, _, password = credentials.partition(":")
        token = b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    urlopen(request, timeout=_TIMEOUT_S).close()


if __name__ == "__main__":
    try:
        fetch_url(sys.stdin.buffer.read().decode())
    except OSError as _error:
        sys.exit(str(_error))
    except (HTTPException, ValueError) as _error:  # their text quotes parts of the secret URL
        sys.exit(f"the URL or the response is malformed ({type(_error).__name__})")
