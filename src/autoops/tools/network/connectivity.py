"""Reports the loss of a link, the default route or the name servers, if they worked before."""

import unicodedata
from collections.abc import Mapping

from autoops.base.report_builder import ReportBuilder
from autoops.context import Context
from autoops.host.network import NetworkInterfaces, NetworkLink
from autoops.model import Finding, Instant, Status
from autoops.units import format_count

ROUTE_SUBJECT, DNS_SUBJECT = "default route", "dns"
_EXPECTED_KEY = "network:expected"
_GRACE_PERIOD_S = 5.0  # longer than a DHCP renewal or a link renegotiation
_BOOT_GRACE_PERIOD_S = 90.0

ExpectedSubjects = dict[str, bool]
"""For each subject once seen working, whether it is still expected after it is removed."""


class ConnectivityMonitor:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._up_subjects: ExpectedSubjects | None = None
        self._expected: ExpectedSubjects = {}
        self._lost_at: dict[str, Instant] = {}

    def run_check(
        self,
        builder: ReportBuilder,
        interfaces: NetworkInterfaces,
        links: Mapping[str, NetworkLink],
    ) -> None:
        up_subjects = {
            f"link {name}": link.is_hardware for name, link in links.items() if link.is_up
        }
        builder.summary_parts.append(f"{format_count(len(up_subjects), 'link')} up")
        builder.details["links"] = {
            name: "up" if link.is_up else "down" for name, link in links.items()
        }
        builder.details["default_route"] = has_route = interfaces.has_default_route()
        builder.details["dns"] = has_name_server = interfaces.has_name_server()
        up_subjects |= {
            subject: True
            for subject, is_up in ((ROUTE_SUBJECT, has_route), (DNS_SUBJECT, has_name_server))
            if is_up
        }
        # While a subject is lost, read the state again: another process may have accepted it.
        if up_subjects != self._up_subjects or self._lost_at:
            present_links = {f"link {name}" for name in links}
            self._expected = self._ctx.store.run_in_transaction(
                lambda: self._update_expected(up_subjects, present_links)
            )
            self._up_subjects = up_subjects
        lost_subjects = sorted(self._expected.keys() - up_subjects.keys())
        self._lost_at = {
            subject: self._lost_at.get(subject, builder.now) for subject in lost_subjects
        }
        for subject, lost_at in self._lost_at.items():
            is_in_grace_period = (
                builder.now.seconds_since(lost_at) < _GRACE_PERIOD_S
                or builder.now.uptime_s < _BOOT_GRACE_PERIOD_S
            )
            if builder.wake and is_in_grace_period:
                builder.pending.append(subject)
            else:
                builder.findings.append(_build_finding(subject, links))

    def _update_expected(
        self, up_subjects: ExpectedSubjects, present_links: set[str]
    ) -> ExpectedSubjects:
        previous_state = _load_expected(self._ctx)
        new_state = {
            name: is_persistent
            for name, is_persistent in previous_state.items()
            if is_persistent or name in present_links
        } | up_subjects
        if new_state != previous_state:
            self._ctx.store.key_value.put(_EXPECTED_KEY, new_state)
        return new_state


def accept_loss(ctx: Context, subject: str) -> str | None:
    """Stop expecting `subject` until it is next seen working."""
    normalized_subject = " ".join(unicodedata.normalize("NFKC", subject).casefold().split())

    def remove_expected() -> str | None:
        expected = _load_expected(ctx)
        for name in expected:
            if name.casefold() in (normalized_subject, f"link {normalized_subject}"):
                ctx.store.key_value.put(
                    _EXPECTED_KEY,
                    {n: is_persistent for n, is_persistent in expected.items() if n != name},
                )
                return f"the loss of {name}"
        return None

    return ctx.store.run_in_transaction(remove_expected)


def _load_expected(ctx: Context) -> ExpectedSubjects:
    return ctx.store.key_value.get(_EXPECTED_KEY, ExpectedSubjects) or {}


def _build_finding(subject: str, links: Mapping[str, NetworkLink]) -> Finding:
    if subject == ROUTE_SUBJECT:
        kind, summary = "route_lost", "The default route is gone: other networks cannot be reached"
    elif subject == DNS_SUBJECT:
        kind, summary = "dns_lost", "No name server is configured any more: names will not resolve"
    else:
        name = subject.removeprefix("link ")
        kind = "link_down"
        summary = f"The link {name} was up and is now {'down' if name in links else 'gone'}"
    has_other_link = kind == "link_down" and any(link.is_up for link in links.values())
    return Finding(
        "network",
        subject,
        kind,
        Status.WARNING if has_other_link else Status.CRITICAL,
        summary,
        advice=f'If that is intended, run: autoops accept "{subject}"',
        stable_duration_s=2 * _GRACE_PERIOD_S,
    )
