"""Runs the same work on a release and on this checkout, in turns, and compares CPU time and memory. Needs no GPU.

    python benchmarks/against_release.py [--release 94e1bba] [--rounds 2] [-k PART_OF_A_NAME]

The work is in release_workloads.py. The first round also fills the cache, and each figure is the least of all rounds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

HERE = Path(__file__).resolve().parent


def unpack(revision, folder):
    archive = subprocess.check_output(["git", "archive", revision], cwd=HERE.parent)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def importable(tree, folder):
    """A folder from which Python imports the packages of `tree`, laid out as an installation has them."""
    examples = folder / "gpuops_examples"
    examples.mkdir(parents=True)
    (folder / "pytest_gpuops").symlink_to(tree / "pytest_gpuops")
    for path in (*(tree / "ops").glob("*.py"), tree / "kernels"):
        (examples / path.name).symlink_to(path)
    return folder


def measure(packages, selection):
    """Yield (group, workload, unit, amount) for each figure of one run."""
    figures = packages / "figures.jsonl"
    figures.write_text("")
    command = [sys.executable, "-m", "pytest", "-q", HERE / "release_workloads.py", "--hypothesis-seed=1"]
    environment = {**os.environ, "PYTHONPATH": str(packages), "FIGURES": str(figures), "OMP_NUM_THREADS": "1"}
    run = subprocess.run([*command, "-k", selection], env=environment, cwd=packages, capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stdout + run.stderr)
    yield from map(json.loads, figures.read_text().splitlines())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--release", default="94e1bba")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("-k", default="", dest="selection")
    options = parser.parse_args()
    least = defaultdict(lambda: defaultdict(lambda: [float("inf")] * 2))
    with tempfile.TemporaryDirectory() as scratch:
        unpack(options.release, scratch)
        trees = [importable(Path(scratch), Path(scratch, "old")), importable(HERE.parent, Path(scratch, "new"))]
        for _ in range(options.rounds):
            for side, packages in enumerate(trees):
                for group, workload, unit, amount in measure(packages, options.selection):
                    pair = least[group, unit][workload]
                    pair[side] = min(pair[side], amount)
    for (group, unit), rows in least.items():
        print(f"\n{f'{group}, {unit}':<48}{'release':>10}{'now':>10}{'ratio':>8}")
        for workload, (old, new) in {**rows, "total": list(map(sum, zip(*rows.values(), strict=True)))}.items():
            ratio = f"{new / old:.2f}" if old else "-"  # A small launch may add nothing to the peak of memory.
            print(f"{workload:<48}{old:>10.3f}{new:>10.3f}{ratio:>8}")
        if unit != "MiB":
            print(f"{'geometric mean':<68}{geometric_mean(new / old for old, new in rows.values()):>8.2f}")


if __name__ == "__main__":
    main()
