from xml.etree import ElementTree

import pytest

LAUNCHES_TWICE = """
def test_launch(load_kernels):
    kernel = load_kernels(source="__global__ void nothing() {}")["nothing"]
    kernel.launch(1, 1)
    kernel.launch(1, 1)
"""
OWN_GPU_OPTION = """
def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true")
"""


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize("option", ["--gpu", "--gpuops-device=gpu", "--gpuops-sanitize"])
def test_asking_for_a_missing_gpu_is_a_usage_error(pytester, option):
    pytester.makepyfile(LAUNCHES_TWICE)
    result = pytester.runpytest_subprocess(option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.re_match_lines([r".*none is usable\. NVIDIA's driver .*(Install it|unset it).*Without --gpu"])
    result.stdout.no_fnmatch_line("*passed*")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--gpuops-device=tpu"], "*there is no device 'tpu'; use emulator, gpu or gpu:N"),
        (["--gpuops-timeout=0"], "*'0' is not a positive number of seconds"),
        (["--gpu", "--gpuops-device=emulator"], "*contradicts --gpu*"),
    ],
)
def test_bad_options_are_explained(pytester, options, message):
    result = pytester.runpytest_subprocess(*options)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])


@pytest.mark.usefixtures("no_gpu")
def test_a_suites_own_gpu_option_stops_only_runs_that_need_our_device(pytester):
    pytester.makeconftest(OWN_GPU_OPTION)
    pytester.makepyfile(test_theirs="def test_flag(pytestconfig): assert pytestconfig.getoption('--gpu')")
    pytester.runpytest_subprocess("--gpu").assert_outcomes(passed=1)
    pytester.makepyfile(test_ours=LAUNCHES_TWICE)
    for workers in ("0", "1"):
        result = pytester.runpytest_subprocess("--gpu", "-n", workers)
        assert result.ret != pytest.ExitCode.OK
        assert workers == "1" or result.ret == pytest.ExitCode.USAGE_ERROR
        assert "none is usable" in result.stdout.str() + result.stderr.str()


@pytest.mark.parametrize("workers", [[], ["-n", "2"], ["--dist", "load", "--tx", "popen"]], ids=["alone", "n", "tx"])
def test_the_summary_says_what_ran_where(pytester, device, device_option, workers):
    pytester.makepyfile(test_one=LAUNCHES_TWICE, test_two=LAUNCHES_TWICE, test_other="def test_other(): pass")
    result = pytester.runpytest_subprocess(
        device_option, *workers, "-p", "no:benchmark", "-W", "error", "--strict-markers"
    )
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines([f"2 tests on {device.info.name} (*): 4 launches"])
    assert ("Nothing ran on a GPU" in result.stdout.str()) == device.info.emulated


def test_an_unrelated_suite_sees_nothing_of_us(pytester):
    pytester.makepyfile(
        """
        import sys

        def test_light():
            assert not {"numpy", "cuda", "cupy", "llvmlite", "torch", "jax", "tensorflow"} & set(sys.modules)
            assert len([name for name in sys.modules if name.startswith("pytest_gpuops")]) == 4  # Each slows the start.
        """
    )
    result = pytester.runpytest_subprocess("-q", "--disable-plugin-autoload", "-p", "gpuops")
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*gpuops*")


def test_an_op_called_with_none_of_our_fixtures_is_in_the_summary(pytester):
    pytester.makepyfile(
        """
        def test_alone():
            from pytest_gpuops.devices import get_device

            get_device("emulator").load_kernels(source="__global__ void nothing() {}")["nothing"].launch(1, 1)
        """
    )
    pytester.runpytest_subprocess().stdout.fnmatch_lines(["1 test on the PTX emulator (CPU): 1 launch"])


def test_our_fixtures_work_beside_a_suites_own_device(pytester):
    pytester.makeconftest("import pytest\n\n@pytest.fixture\ndef device(): return 'theirs'")
    pytester.makepyfile(
        LAUNCHES_TWICE + "\ndef test_both(device, gpuops_device): assert device == 'theirs' and gpuops_device.info"
    )
    pytester.makepyfile(
        test_ours="def test(device, load_kernels): device.empty(1)", test_theirs="def test(device): device.typo"
    )
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["E *'empty'", "E *the suite's own fixture*`gpuops_device`."], consecutive=True)
    result.stdout.fnmatch_lines(["E *'typo'", ""], consecutive=True)


def test_relative_paths_start_at_each_test_file(pytester):
    for name in ("first", "second"):
        folder = pytester.mkdir(name)
        (folder / "op.cu").write_text(f"__global__ void {name}() {{}}")
        (folder / f"test_{name}.py").write_text(
            f"def test(load_kernels): assert list(load_kernels('op.cu')) == ['{name}']"
        )
    pytester.runpytest_subprocess().assert_outcomes(passed=2)


def test_a_failure_carries_its_kind_sizes_and_mode(pytester):
    pytester.makepyfile(
        """
        from pytest_gpuops import tensor

        def test_wrong(device, check_op):
            check_op(lambda x: device.array(x.numpy() + 1), lambda x: x, inputs={"x": tensor("n", low=0, high=1)},
                     dims={"n": (3, 9)})
        """
    )
    result = pytester.runpytest_subprocess("--junitxml=out.xml", "-W", "error", "--gpuops-debug")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*inputs: *-debug.npz", "*replay: * --gpuops-debug"])
    properties = ElementTree.parse(pytester.path / "out.xml").findall(".//property")
    assert {entry.get("name"): entry.get("value") for entry in properties} == {
        "gpuops_kind": "value",
        "gpuops_sizes": "n=3",
    }


def test_only_a_slow_check_shows_that_it_is_not_hung(pytester):
    pytester.makepyfile(
        """
        import pytest
        from pytest_gpuops import tensor

        @pytest.mark.parametrize("slow_seconds", [0, 600])
        def test_copy(device, check_op, monkeypatch, slow_seconds):
            monkeypatch.setattr("pytest_gpuops.plugin.checking._SLOW_SECONDS", slow_seconds)
            check_op(lambda x: device.array(x.numpy()), lambda x: x, inputs={"x": tensor("3")})
        """
    )
    result = pytester.runpytest_subprocess()
    result.stderr.re_match_lines([r".*test_copy\[0\]: 1 of \d+ examples .*max_elements= bound them"])
    assert "[600]" not in result.stderr.str()
