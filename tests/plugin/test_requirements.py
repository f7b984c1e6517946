import pytest

MARKED = """
import pytest

@pytest.mark.gpuops_requires({})
def test_marked(): pass
"""


@pytest.mark.parametrize(
    ("needs", "reason"),
    [
        ("gpu=True", "needs a real GPU: run with --gpu"),
        ("compute_capability=(10, 0)", "needs compute capability 10.0, and the PTX emulator has 9.0"),
        ("memory=2**50", "needs 1,048,576.0 GiB of memory, and the PTX emulator has *"),
    ],
)
def test_each_skip_says_why(pytester, needs, reason):
    pytester.makepyfile(test_needs=MARKED.format(needs))
    result = pytester.runpytest_subprocess("-rs", "--strict-markers")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines([f"SKIPPED * test_needs.py:3: {reason}"])


def test_a_test_whose_needs_are_met_runs(pytester, device, device_option):
    pytester.makepyfile(MARKED.format(f"gpu={not device.info.emulated}, compute_capability=(7, 0), memory=1e9"))
    pytester.runpytest_subprocess(device_option).assert_outcomes(passed=1)


@pytest.mark.parametrize("needs", ["", "'gpu'", "cc=90", "compute_capability=9.0"])
def test_a_malformed_marker_is_an_error_and_not_a_skip(pytester, needs):
    pytester.makepyfile(MARKED.format(needs))
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines([f"Cannot read gpuops_requires({needs}). Give one or more of the keywords in *"])


def test_a_suites_own_gpu_marker_is_left_alone(pytester):
    pytester.makeini("[pytest]\nmarkers = gpu: theirs")
    pytester.makepyfile("import pytest\n\n@pytest.mark.gpu\ndef test_theirs(): pass")
    pytester.runpytest_subprocess("--strict-markers", "-W", "error").assert_outcomes(passed=1)
