"""What the plugin adds to the start of a suite that does not use it.

python benchmarks/startup.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 25
# pytest's own import is left out, since it is the same either way and only adds noise.
RUN = """
import sys, time, pytest
start = time.process_time()
pytest.main(["-q", "--disable-plugin-autoload", *sys.argv[1:]])
print(time.process_time() - start)
"""


def seconds(folder, *options):
    # With bytecode cached, as it is after any first run.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/.bytecode"}
    output = subprocess.check_output([sys.executable, "-c", RUN, *options], cwd=folder, env=environment, text=True)
    return float(output.split()[-1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_unrelated.py").write_text("def test_nothing(): pass")
        # Naming any plugin makes pytest search all installed packages, so the baseline names an empty one.
        Path(folder, "empty_plugin.py").touch()
        pairs = [(seconds(folder, "-p", "empty_plugin"), seconds(folder, "-p", "gpuops")) for _ in range(ROUNDS)]
    without = statistics.median(first for first, _ in pairs)
    added = statistics.median(second - first for first, second in pairs)
    print(f"a run of one test: {1e3 * without:.1f} ms of CPU; the plugin adds {1e3 * added:.1f} ms")
