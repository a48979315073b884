"""The options that select events, shared by this package's command line and the benchmark's."""

import argparse

from tests.hosts import base, linux
from tests.reference import events


def create_parser(program, description):
    parser = argparse.ArgumentParser(
        prog=program,
        description=description,
        epilog=f"events: {', '.join(events.CATALOGUE)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--seed", type=int, default=events.SEED)
    parser.add_argument(
        "--events",
        action="append",
        type=lambda text: text.split(","),
        help="comma-separated events for one host; repeat it for more hosts",
    )
    parser.add_argument("--count", type=int, default=10, help="random events, without --events")
    parser.add_argument("--hosts", type=int, default=1, help="hosts that share the random events")
    parser.add_argument("--titles", action="store_true", help="omit the bodies of messages")
    return parser


def get_sequences(parser, arguments):
    """Return the event names for each host. Exit if they are invalid or no host can start."""
    names = {name for sequence in arguments.events or () for name in sequence}
    if unknown := names - events.CATALOGUE.keys():
        parser.error(f"unknown events {sorted(unknown)}; --help lists the valid ones")
    if min(arguments.count, arguments.hosts) < 1:
        parser.error("--count and --hosts must be at least 1")
    if reason := base.get_unavailable_reason(*linux.REQUIRED_TOOLS):
        parser.error(reason)
    return arguments.events or events.generate_sequences(
        arguments.seed, arguments.count, arguments.hosts
    )
