"""Each test file has its kernels in the .cu file of its name. `// here` marks the lines that a report must name."""

import re

import numpy as np
import pytest

from pytest_gpuops.errors import CheckFailure


class Suite:
    def __init__(self, emulator, path, **options):
        self.emulator = emulator
        self.path = path
        self.kernels = emulator.load_kernels(path, **options)

    def _launch(self, name, grid, block, arguments, shared):
        arguments = [self.emulator.array(value) if isinstance(value, np.ndarray) else value for value in arguments]
        self.kernels[name].launch(grid, block, *arguments, shared=shared)
        return [value for value in arguments if hasattr(value, "unwritten")]

    def run(self, name, grid, block, *arguments, shared=0):
        """Launch with NumPy or device arrays, and return the last array, which must be fully defined."""
        result = self._launch(name, grid, block, arguments, shared)[-1]
        assert result.unwritten() is None, result.unwritten_origin(int(result.unwritten().argmax()))
        return result.numpy()

    def fails(self, kind, name, grid, block, *arguments, shared=0):
        """Return the report of a fault of that kind."""
        with pytest.raises(CheckFailure) as failure:
            self._launch(name, grid, block, arguments, shared)
        assert failure.value.kind == kind, str(failure.value)
        return self._with_marked_lines(name, str(failure.value))

    def spoils(self, name, grid, block, *arguments, shared=0):
        """Return which elements of the last array are garbage, and where the first one came from."""
        result = self._launch(name, grid, block, arguments, shared)[-1]
        garbage = result.unwritten()
        assert garbage is not None
        return np.flatnonzero(garbage).tolist(), self._with_marked_lines(
            name, result.unwritten_origin(garbage.argmax())
        )

    def _with_marked_lines(self, name, report):
        text = self.path.read_text()
        body = re.search(rf"void {name.partition('<')[0]}\(.*?\n}}", text, re.DOTALL)
        marks = [body.start() + mark.start() for mark in re.finditer("// here", body[0])]
        for mark in marks:
            line = text.count("\n", 0, mark) + 1
            assert re.search(rf"{self.path.name}:{line}\b", report), report
        return report


def _suite(request, emulator, **options):
    return Suite(emulator, request.path.with_name(request.path.stem.removeprefix("test_") + ".cu"), **options)


@pytest.fixture(scope="module")
def suite(request, emulator):
    return _suite(request, emulator)


@pytest.fixture(scope="module")
def debug_suite(request, emulator):
    return _suite(request, emulator, debug=True)


@pytest.fixture(scope="module", params=["suite", "debug_suite"])
def either_suite(request):
    return request.getfixturevalue(request.param)
