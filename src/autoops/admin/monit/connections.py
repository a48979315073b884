"""Converts connection tests to probes and network targets."""

import re
import shlex
import shutil
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from autoops.admin.monit.document import Document
from autoops.admin.monit.rules import EQUAL, GREATER, Rule, parse_rules
from autoops.admin.monit.statements import INTEGER, Check, UnsupportedError
from autoops.config.addresses import validate_address
from autoops.config.network import MAX_TARGET_COUNT

CONNECTION_KEYWORD = "port|portnumber|unix|unixsocket|url"
_SCHEMES_BY_PROTOCOL = {
    "http": "http",
    "https": "https",
    "mysql": "mysql",
    "pgsql": "postgresql",
    "redis": "redis",
    "smtp": "smtp",
    "default": "tcp",
}
# Monit fails from status 400, and a probe by default only from 500.
_PASSING_STATUSES = [200, 201, 202, 203, 204, 206, 301, 302, 303, 304, 307, 308]
_DEFAULT_TIMEOUT_S = 5
_MAX_TARGET_TIMEOUT_S = 8


@dataclass
class ConnectionTest:
    rule: Rule
    url: str = ""
    timeout_s: int = _DEFAULT_TIMEOUT_S
    cycle_count: int = 1
    probe_keys: dict[str, Any] = field(default_factory=dict)
    """The keys of `[[service]]` that describe the expected response."""
    has_extra_errors: bool = False
    """The probe may get an error where Monit's test passes."""


def parse_connection_test(rule: Rule, default_host: str) -> ConnectionTest:
    statement, test = rule.statement, ConnectionTest(rule)
    if not statement.take_tokens("failed"):
        raise UnsupportedError("only a test for a failed connection is converted")
    if statement.has_keyword("udp"):
        raise UnsupportedError("autoops has no UDP probe")
    statement.take_tokens("type", "tcp")
    test.timeout_s = statement.take_timeout() or _DEFAULT_TIMEOUT_S
    protocol = statement.take_value("proto|protocol").lower() or "default"
    if socket_path := statement.take_value("unix|unixsocket"):
        test.url = f"unix://{quote(socket_path)}"
        if protocol != "default":
            statement.add_note("the probe only connects to the socket")
    else:
        test.url = _take_network_url(test, protocol, default_host)
    try:
        validate_address("the address", test.url)
    except ValueError as error:
        raise UnsupportedError(str(error)) from None
    if test.url.startswith("http"):
        _take_expected_response(test)
    elif test.url.startswith(("mysql:", "postgresql:")):
        test.has_extra_errors = True  # these probes also fail when connection slots run out
    if statement.take_tokens("retry", INTEGER):
        statement.add_note("retry is ignored: autoops makes at least three attempts")
    test.cycle_count = rule.take_cycle_count()
    return test


def add_target(test: ConnectionTest, document: Document) -> None:
    """Add the test to `network.targets`, which only alerts."""
    if test.url.startswith("unix:"):
        raise UnsupportedError("a Unix socket can only be the single probe of a systemd service")
    if test.url not in document.targets:
        if len(document.targets) == MAX_TARGET_COUNT:
            raise UnsupportedError(f"network.targets is limited to {MAX_TARGET_COUNT} addresses")
        document.targets.append(test.url)
    timeout_s = min(test.timeout_s, _MAX_TARGET_TIMEOUT_S)
    document.target_timeout_s = max(document.target_timeout_s, timeout_s)
    statement = test.rule.statement
    if timeout_s < test.timeout_s:
        statement.add_note(f"the timeout of a network target is at most {timeout_s} s")
    if test.probe_keys:
        statement.add_note("a network target passes with any status below 500 and any content")
    if test.cycle_count > 1:
        statement.add_note(f"autoops does not wait for {test.cycle_count} cycles")
    test.rule.note_alert_only()


def convert_host(check: Check, document: Document, interval_s: int) -> None:
    if not (host := check.header.take_value("address")):
        raise UnsupportedError("the check has no address")
    for rule in parse_rules(check):
        with rule.statement.record_outcome():
            if rule.statement.has_keyword(CONNECTION_KEYWORD):
                add_target(parse_connection_test(rule, host), document)
                continue
            if not (texts := rule.statement.take_tokens("failed", "ping[46]?|icmp")):
                raise UnsupportedError("autoops has no equivalent")
            if not shutil.which("ping"):
                raise UnsupportedError("the ping program is not installed; test a TCP port instead")
            rule.statement.take_tokens("type", "echo")
            count = "".join(rule.statement.take_tokens("count", INTEGER)[1:]) or "3"
            timeout_s = rule.statement.take_timeout() or _DEFAULT_TIMEOUT_S
            family_option = f" -{texts[1][-1]}" if texts[1][-1].isdigit() else ""
            options = f"-q -c {count} -W {timeout_s}{family_option}"
            condition = f"! ping {options} -- {shlex.quote(host)} >/dev/null"
            document.add_shell_check(check.name, condition, "no reply to ping", interval_s)
            rule.note_no_delay()
            rule.note_alert_only()


def _take_network_url(test: ConnectionTest, protocol: str, default_host: str) -> str:
    statement = test.rule.statement
    if url := statement.take_value("url"):
        match = re.fullmatch(r"(https?)://(.*@)?([^/?#]*)([^#]*).*", url, re.IGNORECASE)
        if not match:
            raise UnsupportedError("the URL must start with http:// or https://")
        scheme, authority, path = match[1].lower(), match[3], match[4]
        test.has_extra_errors = bool(match[2])
        if match[2]:
            statement.add_note("a probe sends no credentials, so any status below 500 passes")
    else:
        host = statement.take_value("host") or default_host
        port = "".join(statement.take_tokens("port|portnumber", INTEGER)[1:])
        authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        scheme = _SCHEMES_BY_PROTOCOL.get(protocol, "tcp")
        if statement.take_tokens("type", "tcpssl") or statement.take_tokens("ssl|tls"):
            scheme = "https" if scheme.startswith("http") else "tcp"
            protocol = protocol if scheme == "https" else "TLS"
        if scheme == "tcp" and protocol != "default":
            statement.add_note(f"the probe only connects, and does not speak {protocol}")
        path = (statement.take_value("request") or "/") if scheme.startswith("http") else ""
    if scheme == "https":
        if re.match(r"(?:localhost|[\d.]+|[^.]*)(?::\d+)?$|\[", authority):
            statement.add_note("the probe only connects: the certificate would not match the host")
            return f"tcp://{authority}" + ("" if re.search(r":\d+$", authority) else ":443")
        statement.add_note("autoops verifies the certificate, which Monit by default does not")
    return f"{scheme}://{authority}{path}"


def _take_expected_response(test: ConnectionTest) -> None:
    statement = test.rule.statement
    statement.take_tokens("method", "get")
    if texts := statement.take_tokens("certificate", "valid", GREATER, INTEGER, "days?"):
        test.probe_keys["cert_warning"] = f"{texts[3]}d"
    has_headers = statement.has_keyword("username|password|hostheader") or any(
        token.text.lower().startswith("http headers") for token in statement.remaining_tokens
    )
    if has_headers:
        statement.add_note("a probe sends no headers or credentials: any status below 500 passes")
    if has_headers or test.has_extra_errors:
        test.has_extra_errors = True
        return
    test.has_extra_errors = test.url.startswith("https:")
    if texts := statement.take_tokens("status", EQUAL, INTEGER) or statement.take_tokens(
        "status", INTEGER
    ):
        test.probe_keys["probe_status"] = [int(texts[-1])]
    elif statement.has_keyword("status"):
        test.has_extra_errors = True
    else:
        test.probe_keys["probe_status"] = _PASSING_STATUSES
    if pattern := statement.take_value("content", EQUAL):
        if re.search(r"[][\\^$*+?(){}|]", pattern):
            statement.add_note("the content is not tested: probe_contains takes no pattern")
        else:
            test.probe_keys["probe_contains"] = pattern
