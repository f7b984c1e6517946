import json
from importlib.util import find_spec

import pytest

from pytest_gpuops import cache

# pytester moves the home folder, and with it the cache.
CACHE = cache.directory()
SUITE = '''
import os, time
import pytest
from pytest_gpuops import tensor

SOURCE = """extern "C" __global__ void twice(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}"""

@pytest.mark.parametrize(("n", "dtype"), [(256, "float32"), (1024, "float32")], ids=["256", "1024"])
def test_twice(device, load_kernels, benchmark_op, n, dtype):
    kernel = load_kernels(source=SOURCE)["twice"]

    def forward(x):
        y = device.zeros(x.shape, x.dtype)
        kernel.launch(n // 256, 256, x, y, n - int(os.environ.get("SKIPPED", 0)))
        return y

    def baseline(x):
        time.sleep(float(os.environ.get("PAUSE", 0)))
        return 2 * x

    benchmark_op({"ours": forward}, lambda x: 2 * x, inputs={"x": tensor("n", dtype)}, dims={"n": n},
                 baselines={"numpy": baseline})

def test_other():
    pass
'''


@pytest.fixture
def run(pytester, device_option, monkeypatch):
    monkeypatch.setenv("GPUOPS_CACHE_DIR", str(CACHE))
    pytester.makepyfile(test_suite=SUITE)
    pytester.makeconftest("def pytest_benchmark_generate_machine_info(): return {}  # The real one takes seconds.")
    return lambda *options: pytester.runpytest_subprocess(device_option, "--benchmark-max-time=0.01", *options)


# Not imported: pygal replaces Python's finder of packages' metadata, and pytester would then remove the replacement.
@pytest.mark.skipif(not find_spec("pygal"), reason="histograms need the benchmark extra")
def test_figures_reach_the_table_the_json_the_histogram_and_the_plot(run, pytester, device):
    options = ["--benchmark-json=out.json", "--benchmark-histogram=bars", "--gpuops-plot=plots/out.svg"]
    result = run("--benchmark-only", "-Werror::pytest.PytestWarning", *options)
    result.assert_outcomes(passed=2, skipped=1, warnings=0)
    place = "CPU" if device.info.emulated else device.info.name
    result.stdout.fnmatch_lines(
        [
            "*= gpuops benchmarks =*",
            f"*{place}*",
            "test_suite.py::test_twice[[]256]  n=256",
            "*time*spread*host*GB/s*ratio",
            "  ours *",
            "  numpy (baseline*1.000",
            "*benchmark 'test_twice[[]256]': 2 tests*",
        ]
    )
    entry = json.loads((pytester.path / "out.json").read_text())["benchmarks"][1]
    figures = entry["extra_info"]["gpuops"]
    assert entry["fullname"] == "test_suite.py::test_twice[256]/numpy"
    assert (figures["version"], figures["device"], figures["dims"]) == (1, place, {"n": 256})
    assert entry["stats"]["median"] == figures["fastest_baseline"]
    assert len(list(pytester.path.glob("bars*.svg"))) == 2
    assert (pytester.path / "plots/out.svg").read_text().count("test_suite.py::test_twice dtype=float32") == 1


def test_a_wrong_kernel_fails_and_appears_in_no_result(run, pytester, monkeypatch):
    monkeypatch.setenv("SKIPPED", "1")
    result = run("--benchmark-json=out.json", "-k256")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*A wrong result gets no figure*", "*ours: the output is wrong*"])
    result.stdout.no_re_match_line(r"\s*\S*ours +\d")
    saved = json.loads((pytester.path / "out.json").read_text())
    assert [entry["name"] for entry in saved["benchmarks"]] == ["test_twice[256]/numpy"]


def test_saved_runs_show_a_regression_and_warn_of_another_card(run, pytester, monkeypatch):
    run("--benchmark-save=first", "-k256")
    comparing = ("-k256", "--benchmark-compare", "--benchmark-compare-fail=min:0.03")
    same = run(*comparing)
    assert same.ret == 0
    same.stdout.no_fnmatch_line("*The saved run was timed on*")

    (path,) = pytester.path.glob(".benchmarks/*/*.json")
    saved = json.loads(path.read_text())
    saved["benchmarks"][0]["extra_info"]["gpuops"]["device"] = "Another card"
    path.write_text(json.dumps(saved))
    monkeypatch.setenv("PAUSE", "0.05")
    slower = run(*comparing)
    assert slower.ret == 1
    slower.stdout.fnmatch_lines(["*The saved run was timed on Another card, and this one on *"])
    slower.stderr.fnmatch_lines(["*test_twice[[]256]/numpy*min*"])


def test_disabled_benchmarks_still_verify(run, monkeypatch):
    monkeypatch.setenv("SKIPPED", "1")
    result = run("--benchmark-disable", "--gpuops-plot=out.png")
    result.assert_outcomes(failed=2, passed=1)
    result.stdout.fnmatch_lines(["Nothing was timed with benchmark_op, so out.png was not written."])


def test_debug_builds_are_not_timed(run):
    result = run("--gpuops-debug", "-k256")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["note: benchmarks were verified but not timed, since --gpuops-debug*"])
    result.stdout.no_fnmatch_line("*gpuops benchmarks*")


def test_without_pytest_benchmark_the_fixture_names_the_extra(pytester):
    pytester.makepyfile(SUITE)
    result = pytester.runpytest_subprocess("-p", "no:benchmark")
    result.assert_outcomes(errors=2, passed=1)
    result.stdout.fnmatch_lines(["benchmark_op needs pytest-benchmark*with its `benchmark` extra."])


def test_a_plot_needs_a_known_format(run):
    result = run("--gpuops-plot=out.txt")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*--gpuops-plot=out.txt must end in one of .png, .svg, .pdf."])


def test_autotune_shows_progress_and_remembers(run, pytester):
    pytester.makefile(".cu", copy="__global__ void copy(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x]; }")
    pytester.makepyfile("""
        from pytest_gpuops import tensor, tuned

        def test_tune(device, autotune):
            def forward(kernels, x, block):
                y = device.zeros(x.shape, x.dtype)
                kernels["copy"].launch(1, block, x, y)
                return y

            best = autotune("copy.cu", forward, lambda x: x, name="copy", inputs={"x": tensor("n")}, dims={"n": 64},
                            space={"block": [32, 64]})
            assert best == {"block": 64} == tuned("copy.cu", name="copy", device_info=device.info, dims={"n": 64})
    """)
    searching = [
        "*1/2] block=32: rejected, [[]value]*",
        "*2/2] block=64: * registers, * occupancy",
        "*winner: block=64*",
    ]
    for options, lines in (([], searching), ([], ["*remembered in*"]), (["--gpuops-retune"], searching)):
        result = run("-ktest_tune", *options)
        result.assert_outcomes(passed=1)
        result.stdout.fnmatch_lines(lines)
