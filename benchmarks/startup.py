"""What the plugin adds to the start of a suite that does not use it.

python benchmarks/startup.py

It is measured as users have it: installed from a wheel, beside whatever other plugins this environment has. pytest
reads the list of each plugin's files even if that plugin is switched off, so that share is shown apart.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 101
# pytest's own import is left out, since it is the same either way and only adds noise.
RUN = """
import sys, time, pytest
start = time.process_time()
pytest.main(["-q", *sys.argv[1:]])
print(time.process_time() - start)
"""


def install(folder):
    source = shutil.copytree(Path(__file__).parents[1], folder / "source", ignore=shutil.ignore_patterns(".*", "build"))
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    return folder / "site"


def seconds(suite, *options, **variables):
    # With bytecode cached, as it is after any first run.
    variables |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": suite / ".bytecode"}
    command = [sys.executable, "-c", RUN, *options]
    return float(subprocess.check_output(command, cwd=suite, env=os.environ | variables).split()[-1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        site, suite = install(Path(folder)), Path(folder, "suite")
        suite.mkdir()
        (suite / "test_unrelated.py").write_text("def test_nothing(): pass")
        off = ("-p", "no:gpuops")
        rounds = [
            (seconds(suite, *off), seconds(suite, *off, PYTHONPATH=site), seconds(suite, PYTHONPATH=site))
            for _ in range(ROUNDS)
        ]
    print(f"a run of one test: {1e3 * statistics.median(times[0] for times in rounds):.1f} ms of CPU")
    for label, before, after in (("pytest reading the wheel's list", 0, 1), ("the plugin", 1, 2), ("both", 0, 2)):
        added = statistics.median(times[after] - times[before] for times in rounds)
        print(f"added by {label}: {1e3 * added:.1f} ms")
