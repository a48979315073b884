"""The URLs in `[[backup]] databases`."""

import re
from enum import StrEnum
from typing import NamedTuple
from urllib.parse import quote, unquote

POSTGRESQL_ADDRESS_VARIABLES = r"PG(HOST|PORT|USER|CLUSTER)"
POSTGRESQL_CREDENTIAL_VARIABLES = r"PG(PASSWORD|PASSFILE|SERVICE|SERVICEFILE|SSL\w+)"
MYSQL_VARIABLES = r"MYSQL_(PWD|HOST|TCP_PORT|UNIX_PORT|HOME)"
DATABASE_VARIABLES = (
    f"{POSTGRESQL_ADDRESS_VARIABLES}|{POSTGRESQL_CREDENTIAL_VARIABLES}|{MYSQL_VARIABLES}"
)
"""The pattern of the environment variables that the dump programs inherit."""


class DatabaseEngine(StrEnum):
    POSTGRESQL = "postgresql"
    MYSQL = "mysql"


_ENGINES = {
    "postgresql": DatabaseEngine.POSTGRESQL,
    "postgres": DatabaseEngine.POSTGRESQL,
    "mysql": DatabaseEngine.MYSQL,
    "mariadb": DatabaseEngine.MYSQL,
}
_OPTION_NAMES = {
    DatabaseEngine.POSTGRESQL: (
        *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslcrl", "channel_binding", "options"),
        *("passfile", "service", "connect_timeout", "application_name", "target_session_attrs"),
    ),
    DatabaseEngine.MYSQL: (
        *("ssl", "ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "ssl-verify-server-cert"),
        "defaults-file",
    ),
}
_FIELD_ALIASES = {"socket": "host", "unix-socket": "host", "unix_socket": "host", "dbname": "name"}
_URL_PATTERN = r"""(?xs)
    (?P<scheme>\w+)://
    (?:(?P<user>[^:/?]*)(?::(?P<password>[^/]*))?@)?
    (?:\[(?P<address>[^\]]+)\]|(?P<host>[^:/?@\[\]]*))
    (?::(?P<port>\d*))?
    (?:/(?P<name>[^?@]*))?
    (?:\?(?P<query>[^@]*))?
"""


class DatabaseUrl(NamedTuple):
    engine: DatabaseEngine
    name: str = ""
    """Empty for all databases of the server."""
    host: str = ""
    """A host name, or the path of a socket (MySQL) or of its directory (PostgreSQL)."""
    port: str = ""
    user: str = ""
    password: str = ""
    options: tuple[tuple[str, str], ...] = ()

    @property
    def server(self) -> str:
        """The URL without credentials, database name and options."""
        host = f"[{self.host}]" if ":" in self.host else quote(self.host, safe="")
        return f"{self.engine}://{host}{self.port and ':'}{self.port}"

    def __repr__(self) -> str:
        """Omit the credentials, so that no message can contain them."""
        return f"{self.server}/{self.name}"


def parse_database_url(text: str) -> DatabaseUrl:
    """Parse `text`, or raise a `ValueError` that contains no part of the password."""
    match = re.fullmatch(_URL_PATTERN, text.strip())
    if not match or not (engine := _ENGINES.get(match["scheme"].lower())):
        raise ValueError(
            'expected a URL such as "postgresql:///shop" or "mysql://user:password@host:3306/shop",'
            ' with %2F for "/", %3F for "?" and %40 for "@" in a name or password'
        )
    fields = {
        field: unquote(match[field] or "") for field in ("name", "host", "port", "user", "password")
    }
    fields["host"] = match["address"] or fields["host"]
    options = {}
    for parameter in filter(None, (match["query"] or "").split("&")):
        key, value = map(unquote, parameter.partition("=")[::2])
        key = _FIELD_ALIASES.get(key.lower(), key.lower())
        if key in fields:
            fields[key] = value
        elif key in _OPTION_NAMES[engine]:
            options[key] = value
        else:
            known_keys = ", ".join(("host", "port", "user", "password", *_OPTION_NAMES[engine]))
            raise ValueError(f'unknown parameter "{key}"; expected one of: {known_keys}')
    if (port := fields["port"]) and not (
        re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 2**16
    ):
        raise ValueError("expected a port from 1 to 65535")
    if "\0" in "".join((*fields.values(), *options.values())):
        raise ValueError("the URL contains a NUL character")
    return DatabaseUrl(engine, **fields, options=tuple(options.items()))


def validate_database_urls(texts: tuple[str, ...]) -> None:
    """Raise `ValueError` for an invalid URL, which is identified by its number in `texts`."""
    for number, text in enumerate(texts, 1):
        try:
            parse_database_url(text)
        except ValueError as error:
            raise ValueError(f"URL {number} in databases: {error}") from None
