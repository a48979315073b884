"""Runs events on the reference server, and prints the timeline and the violations.

python -m tests.reference --events freeze-postgresql,deploy --mode cycles
python -m tests.reference --seed 7 --count 200 --hosts 8 --save traces.json
python -m tests.reference --load traces.json
"""

import sys
from pathlib import Path

import msgspec

from tests.reference import rules, timeline
from tests.reference.arguments import create_parser, get_sequences
from tests.reference.runner import run_sequences
from tests.reference.trace import Mode, Trace


def print_progress(event):
    print(f"{event.name} took {event.duration_s:.0f} s", file=sys.stderr)


def main():
    parser = create_parser("python -m tests.reference", __doc__)
    parser.add_argument("--mode", type=Mode, choices=list(Mode), default=Mode.RUN)
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the traces as JSON")
    parser.add_argument("--load", type=Path, metavar="FILE", help="evaluate saved traces instead")
    arguments = parser.parse_args()
    if arguments.load:
        traces = msgspec.json.decode(arguments.load.read_bytes(), type=list[Trace])
    else:
        sequences = get_sequences(parser, arguments)
        traces = run_sequences(sequences, arguments.seed, arguments.mode, on_event=print_progress)
    if arguments.save:
        arguments.save.write_bytes(msgspec.json.encode(traces))
    violation_count = 0
    for index, trace in enumerate(traces):
        print(f"== host {index}, seed {trace.seed}, mode {trace.mode}")
        print(timeline.format_trace(trace, include_bodies=not arguments.titles))
        for violation in rules.find_violations(trace):
            print(timeline.format_violation(trace, violation))
            violation_count += 1
    print(f"{violation_count} violations")
    return 1 if violation_count else 0


if __name__ == "__main__":
    sys.exit(main())
