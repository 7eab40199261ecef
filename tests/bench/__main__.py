"""Time the collection and its peers in turn, and report medians and ratios."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import time
from pathlib import Path

import report
import samples

# Each has ROWS and measure(session).
SUITES = ("container_rows", "archive_rows", "fleet_rows", "fleet_plan_rows")


def main():
    sys.path.append(os.environ["ANSIBLE_COLLECTIONS_PATH"])
    suites = [importlib.import_module(name) for name in SUITES]
    names = [row.name for suite in suites for row in suite.ROWS]
    sides = [samples.OURS, samples.PEER]
    parser = argparse.ArgumentParser(prog="tests/bench", description=__doc__)
    parser.add_argument("--rows", nargs="*", choices=names, metavar="ROW", help=f"default: {' '.join(names)}")
    parser.add_argument("--sides", nargs="*", choices=sides, help="default: both")
    parser.add_argument("--pairs", type=int, default=3, help="0 only prints the report of --results")
    parser.add_argument("--results", nargs="?", type=Path, help="a JSON-lines file, which is appended to")
    options = parser.parse_args()
    if options.pairs < 1 and not (options.results and options.results.exists()):
        parser.error("with no pairs to run, --results must name a file of samples")

    path = options.results or Path(time.strftime("tests/output/bench-%Y%m%d-%H%M%S.jsonl"))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    session = samples.Session(path, options.rows or names, options.pairs, options.sides or sides)
    try:
        for suite in suites:
            if session.pairs > 0 and session.wants(*suite.ROWS):
                suite.measure(session)
    finally:
        print(f"{report.render(samples.read(path))}\n\nThe samples are in {path}.")
    return int(session.failed)


sys.exit(main())
