"""TLS for probes. It accepts the certificates that curl accepts."""

import ssl
import sys
from functools import lru_cache
from pathlib import Path

from autoops.errors import HostError, format_error
from autoops.host.probes.connection import ProbeConnection
from autoops.units import Timestamp


def start_tls(connection: ProbeConnection, host: str, ca_file: Path | None) -> Timestamp:
    """Encrypt `connection`, and return the expiry time of the server's certificate."""
    try:
        context = _create_context(ca_file, ca_file.stat().st_mtime_ns if ca_file else 0)
    except OSError as error:
        raise HostError(f"cannot read certificates from {ca_file}: {format_error(error)}") from None
    connection.update_timeout()
    try:
        stream = context.wrap_socket(connection.stream, server_hostname=host.removesuffix("."))
    except ssl.SSLCertVerificationError as error:
        raise HostError(f"the server certificate is not valid: {error.verify_message}") from None
    except ssl.SSLEOFError:
        raise ConnectionResetError from None
    except ssl.SSLError as error:
        raise HostError(f"the TLS handshake failed: {error.reason}") from None
    connection.stream = stream
    return Timestamp(ssl.cert_time_to_seconds(str((stream.getpeercert() or {})["notAfter"])))


@lru_cache(maxsize=16)
def _create_context(ca_file: Path | None, _mtime_ns: int) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file)
    # Strict mode demands extensions, such as keyUsage, that `openssl req -x509` does not write.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not ca_file and sys.platform == "linux":
        context.load_verify_locations(capath="/etc/ssl/certs")  # conda's OpenSSL omits the system's
    return context
