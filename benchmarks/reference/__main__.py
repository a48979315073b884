"""Runs some of the reference server's events under both watchers, and prints the timelines."""

from benchmarks.measurement import format_results
from benchmarks.reference import build_rows, print_violations, run_both_watchers
from tests.reference import timeline
from tests.reference.arguments import create_parser, get_sequences

parser = create_parser("python -m benchmarks.reference", __doc__)
arguments = parser.parse_args()
autoops_traces, monit_traces = run_both_watchers(get_sequences(parser, arguments), arguments.seed)
for watcher, traces in (("autoops", autoops_traces), ("Monit", monit_traces)):
    for index, trace in enumerate(traces):
        print(f"== {watcher}, host {index}")
        print(timeline.format_trace(trace, include_bodies=not arguments.titles))
print_violations(autoops_traces, monit_traces)
print(format_results(build_rows(autoops_traces, monit_traces)))
