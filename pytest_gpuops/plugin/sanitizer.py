"""Starts NVIDIA's compute-sanitizer, and turns its log into test failures."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

_PREFIX = re.compile(r"^=+ ?", re.MULTILINE)
_NOT_A_FINDING = re.compile(r"COMPUTE-SANITIZER|(ERROR|RACECHECK) SUMMARY: 0 |Target application returned an error|$")
_LINES_SHOWN = 40


def _find_executable() -> str:
    folders = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH")] + ["/usr/local/cuda"]
    search_path = os.pathsep.join([os.environ.get("PATH", ""), *(f"{folder}/bin" for folder in folders if folder)])
    executable = shutil.which("compute-sanitizer", path=search_path)
    if executable is None:
        raise pytest.UsageError(
            "--gpuops-sanitize needs compute-sanitizer, which is neither on PATH nor under CUDA_HOME. "
            "Install NVIDIA's CUDA Toolkit."
        )
    return executable


class Sanitizer:
    def __init__(self, tool: str) -> None:
        self._executable = _find_executable()
        self._tool = tool
        self._folder = tempfile.TemporaryDirectory(prefix="gpuops-sanitizer-")
        self._log = Path(self._folder.name) / "log"
        # A memcheck finding ends the process's use of the GPU, which shows whose it is. The others just log it.
        self.needs_process_per_test = tool != "memcheck"

    def launcher(self) -> list[str]:
        self._log.write_text("")
        return [
            *("env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"),  # A pool would hide overruns of PyTorch's tensors.
            *(self._executable, "--tool", self._tool, "--log-file", str(self._log).replace("%", "%%")),
            *("--show-backtrace", "device", "--print-limit", "5"),
            # Libraries probe for features with calls that fail.
            *("--report-api-errors", "no"),
            # A test may not use CUDA at all, and its own child processes are its own business.
            *("--require-cuda-init", "no", "--launch-timeout", "0", "--target-processes", "application-only"),
        ]

    def _findings(self) -> list[str]:
        lines = _PREFIX.sub("", self._log.read_text(errors="replace")).splitlines()
        return [line for line in lines if not _NOT_A_FINDING.match(line)]

    def has_output(self) -> bool:
        return bool(self._findings())

    def add_findings(self, reports: list[pytest.TestReport]) -> None:
        """Fail the test that the process ran last, if the finished log has anything to say."""
        findings = self._findings()
        if not findings:
            return
        text = "\n".join([f"compute-sanitizer's {self._tool} reports:", *findings[:_LINES_SHOWN]])
        report = next((report for report in reports if report.when == "call"), reports[0])
        report.longrepr = f"{text}\n\n{report.longreprtext}" if report.failed else text
        report.outcome = "failed"
        vars(report).pop("wasxfail", None)

    def close(self) -> None:
        self._folder.cleanup()
