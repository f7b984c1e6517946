"""Command-line options, and the choice of device."""

import argparse
import re
from collections.abc import Generator
from contextlib import suppress

import pytest

_GPU_FLAG_OWNER = pytest.StashKey[str]()
_DEVICE_NAME = re.compile(r"emulator|gpu(:(0|[1-9]\d*))?")


def _device_name(text: str) -> str:
    if not _DEVICE_NAME.fullmatch(text):
        raise argparse.ArgumentTypeError(f"there is no device {text!r}; use emulator, gpu or gpu:N")
    return text


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpuops", "CUDA kernel testing")
    group.addoption(
        "--gpuops-device",
        type=_device_name,
        metavar="DEVICE",
        help="where kernels run: emulator (the default), gpu or gpu:N. --gpu is short for --gpuops-device=gpu",
    )
    group.addoption(
        "--gpuops-timeout",
        type=_seconds,
        default=30.0,
        metavar="SECONDS",
        help="how long to wait for the GPU before a kernel counts as hung (default: 30)",
    )
    group.addoption(
        "--gpuops-sanitize",
        action="store_true",
        help="run the tests on the GPU under NVIDIA's compute-sanitizer, and fail each test that causes a finding",
    )
    group.addoption(
        "--gpuops-sanitize-tool",
        choices=("memcheck", "racecheck", "initcheck", "synccheck"),
        help="as --gpuops-sanitize, with this tool in place of memcheck",
    )


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, object, object]:
    result = yield
    # Many repositories have a --gpu of their own, and registering it twice stops pytest. So ours comes last.
    if "--gpu" in args:
        try:
            parser.getgroup("gpuops").addoption("--gpu", action="store_true", help=argparse.SUPPRESS)
        except (ValueError, argparse.ArgumentError):
            early_config.stash[_GPU_FLAG_OWNER] = "suite"
        else:
            early_config.stash[_GPU_FLAG_OWNER] = "plugin"
    return result


def sanitizer_tool(config: pytest.Config) -> str | None:
    chosen: str | None = config.getoption("gpuops_sanitize_tool")
    return chosen or ("memcheck" if config.getoption("gpuops_sanitize") else None)


def device_name(config: pytest.Config) -> str:
    chosen: str | None = config.getoption("gpuops_device")
    wants_gpu = _GPU_FLAG_OWNER in config.stash or sanitizer_tool(config)
    return chosen or ("gpu" if wants_gpu else "emulator")


def asked_for_gpu(config: pytest.Config) -> bool:
    """A suite's own --gpu may have nothing to do with us, so it counts only once a test uses our device."""
    by_flag = config.stash.get(_GPU_FLAG_OWNER, None) == "plugin" or sanitizer_tool(config)
    return bool(by_flag) or config.getoption("gpuops_device") not in (None, "emulator")
