"""Every correct kernel passes and every faulty one fails, given only the declared domain."""

import os
import re
import runpy
from functools import partial
from pathlib import Path

import pytest

from pytest_gpuops import CheckFailure, tensor
from pytest_gpuops.settings import settings

HARD = Path(__file__).parent.with_name("hard_faults")
CHOSEN = os.environ.get("FAULTS_DIR")
ROOTS = [Path(CHOSEN).resolve()] if CHOSEN else [Path(__file__).parent, HARD]
CASES = {path.parent: runpy.run_path(str(path)) for root in ROOTS for path in sorted(root.glob("*/case.py"))}
HAS_SOURCE_LINE = {"out-of-bounds", "misaligned", "race", "barrier"}
# The corpus names some kinds more finely than a failure does.
REPORTED_AS = {"precision": "value", "special-values": "value"}

each_case = pytest.mark.parametrize(
    "folder", CASES, ids=[f"{case['KIND']}-{folder.name}" for folder, case in CASES.items()]
)


@pytest.fixture
def check(folder, device, load_kernels, check_op, monkeypatch):
    case = CASES[folder]
    monkeypatch.setattr(settings, "strict", True)
    # The hard cases have large domains. A smaller budget saves minutes, and only makes their faults harder to find.
    budget = {"max_elements": 2**15} if folder.parent == HARD and not CHOSEN else {}

    def run(source):
        kernels = load_kernels(folder / source)
        check_op(
            partial(case["forward"], device, kernels),
            case["reference"],
            inputs={name: tensor(**spec) if isinstance(spec, dict) else spec for name, spec in case["INPUTS"].items()},
            dims=case["DIMS"],
            backward=partial(case["backward"], device, kernels) if "backward" in case else None,
            **budget | case.get("OPTIONS", {}),
        )

    return run


@each_case
def test_correct_kernel_passes(check):
    check("good.cu")


@each_case
def test_faulty_kernel_fails(check, folder):
    with pytest.raises(CheckFailure) as failure:
        check("bad.cu")
    kind = CASES[folder]["KIND"]
    # A hard fault can show in several ways: a wrong order of atomics as a wrong value, or as two different ones.
    assert failure.value.kind == REPORTED_AS.get(kind, kind) or folder.parent.name == HARD.name
    if kind in HAS_SOURCE_LINE:
        assert re.search(r"bad\.cu:\d+", str(failure.value))
