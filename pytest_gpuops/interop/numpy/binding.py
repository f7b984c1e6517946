"""Ops on NumPy arrays, and on plain Python numbers and lists."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...host_bytes import address_of
from ...op.definition import Definition
from ...op.plan import job_for, plan_for
from ...op.runners import HOST, runner_at
from ...op.schema import Schema, Spec, Static

KIND = "a NumPy array or a Python value"


def call(definition: Definition, arrays: tuple[Any, ...], static: tuple[Static, ...]) -> Sequence[Any]:
    __tracebackhide__ = True
    schema = definition.schema
    given = dict(zip(schema.inputs, arrays, strict=True))
    inputs = [_as_array(schema, name, given) for name in given]
    plan = plan_for(definition, tuple(Spec(array.shape, array.dtype) for array in inputs), static)
    job = job_for(plan, definition.inference, runner_at(definition, HOST))
    reads = [array if array.flags.c_contiguous and array.flags.aligned else array.copy() for array in inputs]
    made = [np.empty(*spec) for spec in job.made]
    job.run_at(list(map(address_of, reads + made)), None)
    return made[: len(schema.outputs)]


def _as_array(schema: Schema, name: str, given: dict[str, Any]) -> Any:
    value = given[name]
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "mask"):
        raise TypeError(f"{schema.name}: {name} is a masked array, and the mask would be lost. Pass {name}.filled().")
    if _has_dtype(value):
        return np.asarray(value)
    # Python's numbers have no dtype, so they take that of their fellow inputs, or else the widest that is allowed.
    allowed = schema.declared[name].dtypes
    fellows = [given[other] for other in given if schema.declared[other].dtypes == allowed]
    widest = max(allowed, key=lambda dtype: dtype.itemsize)
    dtype = next((fellow.dtype for fellow in fellows if _has_dtype(fellow) and fellow.dtype in allowed), widest)
    try:
        natural = np.asarray(value)
        if natural.size and natural.dtype.kind not in ("iuf" if schema.is_float(name) else "iub"):
            raise ValueError(f"it holds values of type {natural.dtype}")
        return np.asarray(value, dtype)
    except (ValueError, OverflowError) as error:
        raise TypeError(f"{schema.name}: {name} cannot be read as an array of {dtype}: {error}") from None


def _has_dtype(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic)
