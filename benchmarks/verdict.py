"""Counts false alarms on correct variants and misses on faulty ones.

Usage: python benchmarks/verdict.py [--seeds N] [PART_OF_A_NAME ...]
"""

import argparse
import sys

from verdict_correct import CORRECT
from verdict_faulty import FAULTY

from pytest_gpuops import CheckFailure, ledger
from pytest_gpuops.checks.search import Session


def wrong_verdicts(title, variants, seeds, *, should_pass):
    checks = [(variant, dtype, seed) for variant in variants for dtype in variant.dtypes for seed in seeds]
    wrong = 0
    for variant, dtype, seed in checks:
        try:
            variant.check(dtype, Session(seed=seed, shrink=should_pass))
            report = None
        except CheckFailure as failure:
            report = str(failure)
        if (report is None) != should_pass:
            wrong += 1
            print(f"{variant.name}, {dtype}, seed {seed}: {report or 'missed'}", flush=True)
    examples = ledger.drain()["counts"].get("examples", 0)
    print(f"{title}: {wrong} wrong verdicts in {len(checks)} checks of {len(variants)} variants, {examples:,} examples")
    return wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("names", nargs="*", default=[""])
    options = parser.parse_args()
    wrong = 0
    for title, variants, should_pass in (("faulty", FAULTY, False), ("correct", CORRECT, True)):
        chosen = [variant for variant in variants if any(name in variant.name for name in options.names)]
        wrong += wrong_verdicts(title, chosen, range(options.seeds), should_pass=should_pass)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
