"""Converts the global `set` statements."""

import re
import socket
from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import quote, urlencode

from autoops.admin.monit.document import Document, format_duration
from autoops.admin.monit.statements import INTEGER, Statement, UnsupportedError
from autoops.units import DAY

_OWN_FILE_SETTINGS = ("log", "logfile", "pidfile", "idfile", "statefile", "eventqueue")
_MAIL_ADDRESS = r"[\w.+=-]{1,100}@[\w.-]+"
_SERVER_OPTIONS = ("port", "username", "password", "certificate", "checksum", "md5", "sha1", "=")
_TLS = r"ssl|tls|sslauto|(?:ssl|tls)v\d+"
_STARTTLS_PORTS = (25, 587)


def convert_settings(statements: Sequence[Statement], document: Document) -> None:
    settings: dict[str, list[Statement]] = defaultdict(list)
    for statement in statements:
        if statement.keyword == "set":
            settings[statement.take_value().lower()].append(statement)
    for name in _OWN_FILE_SETTINGS:
        for statement in settings[name]:
            statement.reject("not needed: autoops manages its own log, state and alert queue")
    for name, convert in (
        ("daemon", _convert_daemon),
        ("onreboot", _convert_onreboot),
        ("httpd", _convert_httpd),
    ):
        for statement in settings[name][:-1]:
            statement.reject(f"a later set {name} replaces it")
        for statement in settings[name][-1:]:
            with statement.record_outcome():
                convert(statement, document)
    _convert_mail(settings, document)


def _convert_daemon(statement: Statement, document: Document) -> None:
    if statement.take_tokens("start", "delay", INTEGER):
        statement.add_note("autoops has no start delay, but expects outages during a boot")
    texts = statement.take_tokens(INTEGER)
    if not texts or not 1 <= int(texts[0]) <= DAY:
        raise UnsupportedError("the poll cycle must be from 1 to 86400 seconds")
    statement.take_tokens("seconds?")
    document.cycle_s = int(texts[0])


def _convert_onreboot(statement: Statement, document: Document) -> None:
    document.can_start_on_boot = bool(statement.take_tokens("start"))
    if not document.can_start_on_boot:
        statement.take_value()
        statement.add_note("a stopped service is reported, and is not started")


def _convert_httpd(statement: Statement, document: Document) -> None:
    texts = statement.take_tokens("port", INTEGER)
    if not texts or not 0 < int(texts[1]) < 65536:
        raise UnsupportedError("the dashboard needs a TCP port")
    statement.remaining_tokens.clear()
    document.add_table("[web]", port=int(texts[1]))
    statement.add_note(
        "only the port is converted: `autoops web` is read-only, local, and has no login"
    )


def _convert_mail(settings: dict[str, list[Statement]], document: Document) -> None:
    alerts, servers = settings["alert"], settings["mailserver"]
    if not (alerts and servers):
        for statement in (*alerts, *servers, *settings["mail-format"]):
            statement.reject("mail needs both set alert and set mailserver; see [notify] urls")
        return
    sender = _take_sender(settings["mail-format"])
    keys: dict[str, object] = {}
    recipients = []
    for statement in alerts:
        with statement.record_outcome():
            if not re.fullmatch(_MAIL_ADDRESS, recipient := statement.take_value()):
                raise UnsupportedError("the recipient is not a mail address")
            recipients.append(recipient)
            if texts := statement.take_tokens("reminder", INTEGER):
                statement.take_tokens("cycles?")
                delay_s = min(max(1, int(texts[1])) * document.cycle_s, int(7 * DAY))
                keys["remind_after"] = format_duration(delay_s)
                statement.add_note("the delay applies to all recipients, and doubles each time")
            if statement.remaining_tokens:
                statement.remaining_tokens.clear()
                statement.add_note("the recipient gets every alert, in autoops's format")
    for statement in servers[1:]:
        statement.reject("only the first mail server is used")
    with servers[0].record_outcome():
        url = _take_mail_url(servers[0])
        urls = [
            f"{url}&{urlencode({'from': sender, 'to': recipient}, safe='@')}"
            for recipient in dict.fromkeys(recipients)
        ]
        document.add_table("[notify]", urls=urls, **keys)
        return
    for statement in alerts:
        statement.reject("its mail server was not converted")


def _take_sender(mail_formats: Sequence[Statement]) -> str:
    sender = "monit@$HOST"  # Monit's default, which the mail server is known to accept
    for statement in mail_formats:
        pattern = r"\bfrom:[^@\n]{0,200}?([\w.+=-]+@[\w.$-]+)"
        if match := re.search(pattern, statement.take_value(), re.IGNORECASE):
            sender = match[1]
            statement.add_note("only the sender's address is converted")
    return sender.replace("$HOST", socket.gethostname())


def _take_mail_url(statement: Statement) -> str:
    """Return the Apprise URL of the first server in `statement`."""
    host = statement.take_value()
    if not re.fullmatch(r"[\w.-]+", host, re.ASCII):
        raise UnsupportedError("the mail server must be a host name or an IPv4 address")
    if [statement.take_timeout(), statement.take_value("hostname")] != [None, ""]:
        statement.add_note("timeout and hostname are ignored")
    _remove_fallback_servers(statement)
    uses_tls = bool(statement.take_tokens(_TLS))
    port = int("".join(statement.take_tokens("port", INTEGER)[1:]) or 25)
    user, password = statement.take_value("username"), statement.take_value("password")
    credentials = f"{quote(user, safe='')}:{quote(password, safe='')}@" if user else ""
    if credentials:
        statement.add_note("the configuration contains the password: make it private (chmod 600)")
    mode = ("starttls" if port in _STARTTLS_PORTS else "ssl") if uses_tls else "insecure"
    scheme = "mailtos" if uses_tls else "mailto"
    return f"{scheme}://{credentials}{host}:{port}?smtp={host}&mode={mode}"


def _remove_fallback_servers(statement: Statement) -> None:
    """Remove the tokens from the second host on, since their options are not the first host's."""
    previous_keyword = ""
    for index, token in enumerate(statement.remaining_tokens):
        is_value = previous_keyword in _SERVER_OPTIONS or token.text.startswith("{")
        if not (is_value or token.keyword in _SERVER_OPTIONS or re.fullmatch(_TLS, token.keyword)):
            del statement.remaining_tokens[index:]
            statement.add_note("only the first mail server is used")
            return
        previous_keyword = token.keyword
