import argparse
from pathlib import Path

import benchmarks.faults
from benchmarks.faults import WATCHER_NAMES, build_summary_rows, compare_watchers
from benchmarks.faults.results import format_tables, format_transcript
from benchmarks.faults.scenarios import SCENARIOS
from benchmarks.measurement import format_results

parser = argparse.ArgumentParser("python -m benchmarks.faults", None, benchmarks.faults.__doc__)
parser.add_argument("scenarios", nargs="*", help=f"all, or some of: {', '.join(SCENARIOS)}")
parser.add_argument("--transcripts", type=Path, help="a directory for each watcher's messages")
options = parser.parse_args()
if unknown_names := set(options.scenarios) - SCENARIOS.keys():
    parser.error(f"there is no scenario {', '.join(sorted(unknown_names))}; --help lists them")

results = compare_watchers(*options.scenarios)
print(format_tables(*results), format_results(build_summary_rows(*results)), sep="\n\n")
if transcript_directory := options.transcripts:
    transcript_directory.mkdir(parents=True, exist_ok=True)
    for watcher, outcomes in zip(WATCHER_NAMES, results, strict=True):
        (transcript_directory / f"{watcher}.txt").write_text(
            format_transcript(outcomes), encoding="utf-8"
        )
