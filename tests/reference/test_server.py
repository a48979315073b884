"""autoops on the reference server."""

import pytest

from tests.reference import events, rules, timeline
from tests.reference.runner import run_sequences
from tests.reference.trace import Mode

pytestmark = pytest.mark.host

SHORT_SEED = 301
"""With it, 5xx-shop lasts beyond the 60 s of rule 1, and the other faults are short."""
SHORT_SEQUENCES = [
    [
        "kill-postgresql",
        "deploy",
        "5xx-shop",
        "rotate-logs",
        "failed-job",
        "edit-autoops",
        "junk-ssh",
    ],
    ["upgrade-postgresql", "freeze-postgresql", "reboot", "full-disk", "crash-loop-shop"],
]


def assert_no_violations(traces, get_allowance_s):
    failures = [
        timeline.format_failure(trace, violations)
        for trace in traces
        if (violations := rules.find_violations(trace, get_allowance_s(trace)))
    ]
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("mode", Mode)
def test_short_run_has_no_violations(mode):
    traces = run_sequences(SHORT_SEQUENCES, SHORT_SEED, mode)

    assert any(rules.get_long_outages(trace) and trace.observations for trace in traces)
    # One point of a run this short is less than one probe interval.
    assert_no_violations(traces, rules.get_sampling_error_s)


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_200_events_in_run_mode_have_no_violations():
    traces = run_sequences(events.generate_sequences(), events.SEED, Mode.RUN)

    assert_no_violations(traces, lambda trace: 0)


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_200_events_in_cycles_mode_have_no_violations():
    traces = run_sequences(events.generate_sequences(), events.SEED, Mode.CYCLES)

    assert_no_violations(traces, rules.get_sampling_error_s)
