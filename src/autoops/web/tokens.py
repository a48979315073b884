"""The dashboard's token, and the sessions that a browser gets in exchange for it."""

import hmac
import re
import secrets
from typing import NamedTuple

from autoops.errors import AutoopsError, format_error
from autoops.home import Home
from autoops.host import atomic_write, paths
from autoops.units import DAY

SESSION_LIFETIME_S = 7 * DAY


class Session(NamedTuple):
    """A login session. A request needs both fields, and neither reveals the other or the token.

    A browser sends a cookie to every port of a host, but only for URLs below the cookie's path. The
    secret `path_prefix` therefore keeps the cookie from other servers on the same host.
    """

    cookie: str
    path_prefix: str


class DashboardToken:
    def __init__(self, text: str) -> None:
        self.text = text
        self.metrics_text = self._sign("metrics")
        """A derived token that authorizes only `/metrics`."""

    @staticmethod
    def load_or_create(home: Home) -> DashboardToken:
        """Read the token file of `home`. If it is missing, create it with owner-only access."""
        path = home.web_token_file
        try:
            if not path.exists():
                paths.create_home(home)
                atomic_write.write(path, secrets.token_urlsafe(32))
            text = path.read_text(encoding="utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise AutoopsError(
                f"cannot get the dashboard's token: {format_error(error)}; run this command as the"
                f" owner of {home.state_dir}, or use `autoops install --web`"
            ) from None
        if not re.fullmatch(r"[!-~]{16,512}", text):
            raise AutoopsError(
                f"{path} must contain 16 to 512 ASCII characters without spaces;"
                " delete it, and the next start creates a new token"
            )
        return DashboardToken(text)

    def matches(self, candidate: str) -> bool:
        return _equals_constant_time(candidate.strip(), self.text)

    def matches_metrics_token(self, candidate: str) -> bool:
        return _equals_constant_time(candidate.strip(), self.metrics_text)

    def create_session(self, now: float) -> Session:
        return self._sign_session(str(int(now) + SESSION_LIFETIME_S))

    def is_valid_session(self, candidate: Session, now: float) -> bool:
        expires_at = candidate.cookie.partition(".")[0]
        expected = self._sign_session(expires_at)
        is_authentic = all(map(_equals_constant_time, candidate, expected, strict=True))
        return is_authentic and now < int(expires_at)

    def _sign_session(self, expires_at: str) -> Session:
        cookie_signature = self._sign(f"cookie {expires_at}")
        path_signature = self._sign(f"path {expires_at}")
        return Session(f"{expires_at}.{cookie_signature}", f"/s/{path_signature[:32]}")

    def _sign(self, message: str) -> str:
        return hmac.new(self.text.encode(), message.encode(), "sha256").hexdigest()


def _equals_constant_time(candidate: str, expected: str) -> bool:
    return hmac.compare_digest(candidate.encode(), expected.encode())
