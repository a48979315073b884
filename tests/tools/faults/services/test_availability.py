import random

from autoops.tools.faults.services.availability import compute_union_s


def test_union_of_random_intervals_counts_each_second_once():
    generator = random.Random(1)
    for _ in range(200):
        intervals = [(generator.randrange(20), generator.randrange(20)) for _ in range(4)]

        covered_seconds = {second for start, end in intervals for second in range(start, end)}
        assert compute_union_s(intervals) == len(covered_seconds)
