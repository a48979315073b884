"""Errors that healthy servers log: for a client's invalid request, or during a routine restart."""

_SSHD_PATTERNS = (
    r"\[preauth\]|kex_|banner|Protocol major versions differ|Bad remote protocol version",
    r"MaxStartups|Timeout before authentication|maximum authentication attempts|ssh_dispatch_run",
    r"PAM: (?:Authentication failure|User not known)|Received disconnect|send_error: write",
    r"Could not get shadow information for NOUSER|(?:Read from socket|Write) failed",
)
_NGINX_PATTERNS = (
    r'(?:open|stat)\(\) ".*" failed \((?:2|20|36): [^)]*\), client: ',
    r'".*" is not found \((?:2|20): [^)]*\), client: |directory index of ".*" is forbidden',
    r"access forbidden by rule|client intended to send too large|client sent ",
    r"limiting (?:requests|connections)|no user/password was provided",
    r'user ".*"(?: was not found in |: password mismatch)',
    r'FastCGI sent in stderr: "Primary script unknown',
    r"SSL_\w+\(\) failed .* while (?:SSL handshaking|waiting for request|keepalive), client: ",
    r"SSL_\w+\(\) failed .* while processing HTTP/2 connection, client: ",
    r"open socket #\d+ left in connection|aborting$",  # a worker that exits after a reload
)
_POSTGRESQL_PATTERNS = (
    r"terminating .* due to administrator command",
    r"the database system is (?:shutting down|starting up|not yet accepting connections)",
)

NOISE_PATTERNS = (
    rf"\bsshd(?:-session|-auth)?(?:\[\d+\])?: .*(?:{'|'.join(_SSHD_PATTERNS)})",
    rf"\] \d+#\d+: (?:\*\d+ )?(?:{'|'.join(_NGINX_PATTERNS)})",
    rf"\bFATAL\b.*(?:{'|'.join(_POSTGRESQL_PATTERNS)})",
    r"\bpostfix\S*/(?:smtpd|postscreen|tlsproxy)(?:\[\d+\])?: (?:warning: |SSL_accept error)",
    # Apache: a missing or forbidden file, an invalid URI, or a wrong password.
    r"\] AH(?:00126|00128|01264|01276|01617|01618|01630|01797|02811|10244): ",
    r"\] script '.*' not found or unable to stat|AH01071: Got error 'Primary script unknown",
)
"""RE2 patterns for a line of a file, or for `SOURCE: MESSAGE` of the system log."""
