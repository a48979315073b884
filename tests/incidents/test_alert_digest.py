from hypothesis import given
from hypothesis import strategies as st

from autoops.incidents.alert_digest import compose_message, group_alerts
from autoops.model import Alert, Status
from autoops.units import Timestamp


def measure_size(title, body):
    return len(title + body)


def create_alert(alert_id, severity, body_length=10):
    body = f"{'x' * body_length}\n\nAlert {alert_id}"
    return Alert(alert_id, Timestamp(1), severity, f"title of {alert_id}", body)


def compose_title(*specs):
    groups = group_alerts([create_alert(*spec) for spec in specs])
    return compose_message(groups, 2000, measure_size).title


def test_digest_title_uses_most_severe_unresolved_alert():
    specs = (("a-1", Status.CRITICAL), ("b-1", Status.WARNING), ("c-end", Status.OK))
    assert compose_title(*specs) == "title of a-1 (and 2 other alerts)"


def test_resolution_supersedes_alert_of_same_incident():
    specs = (("a-1", Status.CRITICAL), ("a-end", Status.OK))
    assert compose_title(*specs) == "title of a-end (and 1 other alert)"


def test_resolutions_beyond_group_limit_are_only_counted():
    groups = group_alerts([create_alert(f"{n}-end", Status.OK) for n in range(300)])
    message = compose_message(groups, 30_000, measure_size)
    assert len(message.alert_ids) == 300
    assert "200 older notices" in message.body


@given(
    st.lists(st.tuples(st.sampled_from(Status), st.integers(0, 8000)), min_size=1, max_size=30),
    st.integers(67, 5000),
)
def test_digest_sends_each_alert_once_within_limit_in_severity_order(specs, max_size):
    pending_alerts = [create_alert(f"{index}-1", *spec) for index, spec in enumerate(specs)]
    ranks = []
    while pending_alerts:
        message = compose_message(group_alerts(pending_alerts), max_size, measure_size)
        assert measure_size(message.title, message.body) <= max_size
        assert message.alert_ids
        assert all(f"Alert {alert_id}" in message.body for alert_id in message.alert_ids)
        severities = {alert.id: alert.severity for alert in pending_alerts}
        ranks += [severities[alert_id].rank for alert_id in message.alert_ids]
        pending_alerts = [alert for alert in pending_alerts if alert.id not in message.alert_ids]
    assert ranks == sorted(ranks, reverse=True)
