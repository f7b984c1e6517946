"""What the plugin adds to the start of a suite that does not use it.

python benchmarks/startup.py

It is measured as users have it: installed from a wheel, beside whatever other plugins this environment has.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 61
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
        pairs = [(seconds(suite, "-p", "no:gpuops"), seconds(suite, PYTHONPATH=site)) for _ in range(ROUNDS)]
    without = statistics.median(first for first, _ in pairs)
    added = statistics.median(second - first for first, second in pairs)
    print(f"a run of one test: {1e3 * without:.1f} ms of CPU; the plugin adds {1e3 * added:.1f} ms")
