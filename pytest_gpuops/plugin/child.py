"""Runs tests in a child pytest process, and hands their reports back as if they had run here."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Generator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import pytest

from .process import device_lost, is_worker

_EXIT_SECONDS = 60
_LOG_TAIL = 4000


class Outcome(NamedTuple):
    reports: list[pytest.TestReport]
    warnings: list[warnings.WarningMessage]
    usable: bool
    """Can the child run another test?"""


class ChildProcess:
    """The parent's end. The child collects the same tests, and runs each one that it is sent."""

    def __init__(self, config: pytest.Config, launcher: Sequence[str] = ()) -> None:
        self._config = config
        requests_in, requests_out = os.pipe()
        replies_in, replies_out = os.pipe()
        self._requests, self._replies = os.fdopen(requests_out, "wb"), os.fdopen(replies_in, "rb")
        self._log = None if config.getoption("capture") == "no" else tempfile.TemporaryFile()  # noqa: SIM115
        start = f"from {__name__} import serve; serve({requests_in}, {replies_out})"
        self._process = subprocess.Popen(
            [*launcher, sys.executable, "-c", start],
            cwd=config.invocation_params.dir,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            pass_fds=(requests_in, replies_out),
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
        )
        os.close(requests_in)
        os.close(replies_out)
        with suppress(BrokenPipeError):
            _send(self._requests, (_arguments(config), is_worker(config)))

    def run(self, item: pytest.Item, nextitem: pytest.Item | None) -> Outcome:
        try:
            _send(self._requests, (item.nodeid, nextitem.nodeid if nextitem else None))
            serialised, caught, usable = pickle.load(self._replies)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            return Outcome([self._crash_report(item)], [], usable=False)
        hook = self._config.hook
        reports = [hook.pytest_report_from_serializable(config=self._config, data=data) for data in serialised]
        for report in reports:
            report.nodeid = item.nodeid
        return Outcome(reports, [warnings.WarningMessage(text, UserWarning, *place) for text, *place in caught], usable)

    def _crash_report(self, item: pytest.Item) -> pytest.TestReport:
        self._wait()
        status = self._process.returncode
        how = f"signal {signal.strsignal(-status)}" if status < 0 else f"exit status {status}"
        output = ""
        if self._log:
            self._log.seek(0)
            output = self._log.read()[-_LOG_TAIL:].decode(errors="replace")
        message = f"The process that ran this test ended with {how}.\n{output}"
        return pytest.TestReport(item.nodeid, item.location, dict.fromkeys(item.keywords, 1), "failed", message, "call")

    def _wait(self, seconds: float = _EXIT_SECONDS) -> None:
        with suppress(BrokenPipeError):
            self._requests.close()
        try:
            self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def close(self, *, at_once: bool = False) -> None:
        self._wait(0 if at_once else _EXIT_SECONDS)
        self._replies.close()
        if self._log:
            self._log.close()


def _arguments(config: pytest.Config) -> list[str]:
    """The child imports this module before pytest starts, and under -W error pytest's warning of that is fatal."""
    given = [os.fspath(argument) for argument in config.invocation_params.args]
    end = given.index("--") if "--" in given else len(given)
    return [*given[:end], "-Wignore::pytest.PytestAssertRewriteWarning", *given[end:]]


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


class Server:
    """The child's end, as a plugin."""

    def __init__(self, requests: IO[bytes], replies: IO[bytes], scratch: Path, *, in_worker: bool) -> None:
        self._in_worker = in_worker
        self._requests = requests
        self._replies = replies
        self._scratch = scratch
        self._reports: list[pytest.TestReport] = []
        self._warnings: list[tuple[str, str, int]] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        # The parent does the distributing and the reporting, and pytest would empty a shared --basetemp.
        overrides: dict[str, object] = {"numprocesses": None, "dist": "no", "distload": False, "tx": [], "maxfail": 0}
        overrides |= {"usepdb": False, "trace": False, "xmlpath": None, "cacheclear": False}
        vars(config.option).update(
            overrides, basetemp=str(self._scratch), gpuops_is_child=True, gpuops_in_worker=self._in_worker
        )
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        terminal = session.config.pluginmanager.get_plugin("terminalreporter")
        if terminal and session.config.getoption("capture") == "no":
            session.config.pluginmanager.unregister(terminal)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":
            text = f"{warning_message.category.__name__}: {warning_message.message}"
            self._warnings.append((text, warning_message.filename, warning_message.lineno))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        config = session.config
        items = {item.nodeid: item for item in session.items}

        def find(nodeid: str) -> pytest.Item | None:
            return items.get(nodeid) or items.get(nodeid.rpartition("@")[0])  # xdist appends its group.

        while not device_lost() and (request := self._next_request()):
            nodeid, next_nodeid = request
            item = find(nodeid)
            if item is None:
                pytest.exit(
                    f"A second collection did not find {nodeid}. Give the test an id that is the same each time."
                )
            config.hook.pytest_runtest_protocol(item=item, nextitem=find(next_nodeid) if next_nodeid else None)
            reports = [config.hook.pytest_report_to_serializable(config=config, report=r) for r in self._reports]
            _send(self._replies, (reports, self._warnings, not device_lost()))
            self._reports, self._warnings = [], []
        # Finishing the session would overwrite the parent's cache and result files with those of a part of the run.
        shutil.rmtree(self._scratch, ignore_errors=True)
        sys.stdout.flush()
        os._exit(0)

    def _next_request(self) -> tuple[str, str | None] | None:
        try:
            request: tuple[str, str | None] = pickle.load(self._requests)
        except EOFError:
            return None
        return request


def serve(requests_fd: int, replies_fd: int) -> None:
    requests, replies = os.fdopen(requests_fd, "rb"), os.fdopen(replies_fd, "wb")
    # A grandchild that kept a pipe open would hide our death from the parent.
    os.set_inheritable(requests_fd, False)
    os.set_inheritable(replies_fd, False)
    with tempfile.TemporaryDirectory(prefix="gpuops-") as scratch:
        arguments, in_worker = pickle.load(requests)
        sys.exit(pytest.main(arguments, plugins=[Server(requests, replies, Path(scratch), in_worker=in_worker)]))
