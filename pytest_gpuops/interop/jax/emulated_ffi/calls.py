"""Makes one call of a CUDA handler, on copies of XLA's buffers in the emulator's memory."""

import ctypes
import math
import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jax
import ml_dtypes
import numpy as np

from .... import run_notes
from ....compiler.host_program import load_library
from ....devices import get_device
from ....devices.array import DeviceArray
from ....devices.host_calls import runtime_for
from ....errors import CheckFailure, LaunchFailure, Unsupported
from ....host_bytes import Bytes, array_at
from ....runtime import build
from ....settings import settings

# By XLA_FFI_DataType. A token has no bytes.
_TOKEN = 17
_DTYPES = {
    1: "bool",
    2: "int8",
    3: "int16",
    4: "int32",
    5: "int64",
    6: "uint8",
    7: "uint16",
    8: "uint32",
    9: "uint64",
    10: "float16",
    11: "float32",
    12: "float64",
    15: "complex64",
    16: "bfloat16",
    18: "complex128",
    19: "float8_e5m2",
    20: "float8_e4m3fn",
    23: "float8_e4m3b11fnuz",
    24: "float8_e5m2fnuz",
    25: "float8_e4m3fnuz",
    28: "float8_e4m3",
    29: "float8_e3m4",
    33: "float8_e8m0fnu",
    _TOKEN: "uint8",
}
_NON_BLOCKING = 1


class _Buffer(ctypes.Structure):
    """XLA_FFI_Buffer."""

    _fields_ = [
        ("header", ctypes.c_size_t * 2),
        ("dtype", ctypes.c_int),
        ("data", ctypes.c_size_t),
        ("rank", ctypes.c_int64),
        ("dims", ctypes.POINTER(ctypes.c_int64)),
    ]


class _Call(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_int) for name in ("slot", "input_count", "output_count")),
        ("buffers", ctypes.POINTER(_Buffer)),
        ("uses", ctypes.POINTER(ctypes.c_size_t * 2)),
        ("error", ctypes.c_void_p),
        ("frame", ctypes.c_void_p),
    ]


@dataclass(frozen=True)
class Handler:
    name: str
    refusal: str = ""
    """Why it cannot run, if it cannot."""


@dataclass(frozen=True)
class _Copy:
    label: str
    host: Bytes
    array: DeviceArray


class Bridge:
    """The loaded bridge.cpp. Each of its slots holds one handler."""

    def __init__(self) -> None:
        self._device = get_device("emulator")
        self._runtime = runtime_for(self._device)
        self._library = load_library(_built())
        self._library.gpuops_ffi_fill.restype = ctypes.c_void_p
        self._handlers: dict[int, Handler] = {}
        self._one_at_a_time = threading.Lock()  # XLA runs independent operations on several threads.
        self._messages = threading.local()
        self._callback = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(_Call))(self._enter)
        stream = ctypes.c_void_p()
        self._runtime.library.cudaStreamCreateWithFlags(ctypes.byref(stream), _NON_BLOCKING)
        self._library.gpuops_ffi_start(self._callback, stream)

    def fill(self, slot: int, address: int, handler: Handler | None) -> int:
        """Return the slot's own function. With no `handler`, that only calls `address`, as a CPU handler needs."""
        trampoline: int | None = self._library.gpuops_ffi_fill(slot, ctypes.c_void_p(address), handler is not None)
        if trampoline is None:
            raise Unsupported(f"At most {slot} FFI handlers can be registered while CUDA is emulated.")
        if handler:
            self._handlers[slot] = handler
        return trampoline

    def _enter(self, pointer: Any) -> int | None:
        """Return null, or the text of the error that JAX will raise. The device remembers the fault itself."""
        try:
            with self._one_at_a_time:
                self._run(self._handlers[pointer.contents.slot], pointer)
        except BaseException as error:
            if isinstance(error, CheckFailure | Unsupported):
                self._device.record_fault(error)
            text = f"{type(error).__name__}: {error}"
            self._messages.latest = ctypes.create_string_buffer(text.encode(errors="replace"))
            return ctypes.addressof(self._messages.latest)
        return None

    def _run(self, handler: Handler, pointer: Any) -> None:
        if handler.refusal:
            raise Unsupported(handler.refusal)
        call, stand_in = pointer.contents, self._runtime
        copies = self._copy_in(call)
        inputs, outputs = copies[: call.input_count], copies[call.input_count :]
        run_notes.count("FFI handler calls")
        names = {copy.array.address: copy.label for copy in copies}
        thrown = ctypes.c_char_p()
        with stand_in.calling(names, settings.host_limit(is_checking=self._device.is_checking), has_streams=True):
            stopped = stand_in.library.gpuops_call(self._library.gpuops_ffi_invoke, pointer, ctypes.byref(thrown))
            errors = stand_in.returned_errors()
            stand_in.finish(with_errors=not (stopped or call.error))
        if (stopped or call.error) and errors and self._device.is_checking:
            raise LaunchFailure("launch", f"{errors[-1]}\nThe FFI handler {handler.name} then failed.")
        if stopped:
            raise RuntimeError(
                f"The FFI handler {handler.name} threw: {(thrown.value or b'').decode(errors='replace')}"
            )
        if not call.error:
            _check_inputs(handler, inputs, outputs)
            _check_outputs(handler, outputs)
            for copy in outputs:
                copy.host[:] = _content(copy)

    def _copy_in(self, call: _Call) -> list[_Copy]:
        """Buffers that are the same memory, as `input_output_aliases` makes them, stay the same memory."""
        copies: list[_Copy] = []
        memories: dict[tuple[int, int], Any] = {}
        for place, buffer in enumerate(call.buffers[: call.input_count + call.output_count]):
            is_input = place < call.input_count
            label = f"argument {place + 1}" if is_input else f"result {place - call.input_count + 1}"
            if buffer.dtype not in _DTYPES:
                raise Unsupported(f"The {label} of an FFI handler has elements of less than a byte. Use --gpu for it.")
            dtype = np.dtype(getattr(ml_dtypes, _DTYPES[buffer.dtype], _DTYPES[buffer.dtype]))
            shape = (0,) if buffer.dtype == _TOKEN else tuple(buffer.dims[: buffer.rank])
            nbytes = math.prod(shape) * dtype.itemsize
            host = array_at(buffer.data or 0, nbytes, owner=call)
            if (key := (buffer.data, nbytes)) not in memories:
                memories[key] = self._device.backend.allocate(nbytes, dtype, skew=0, zeroed=False)
                if is_input:
                    memories[key].write(host)
            copies.append(_Copy(label, host, DeviceArray(self._device, memories[key], shape, dtype)))
            call.buffers[place].data = memories[key].address
            call.uses[place][:] = memories[key].address, nbytes
        return copies


def _content(copy: _Copy) -> Bytes:
    return copy.array.memory.read(0, copy.array.nbytes)


def _check_inputs(handler: Handler, inputs: list[_Copy], outputs: list[_Copy]) -> None:
    for copy in inputs:
        is_aliased = any(output.array.memory is copy.array.memory for output in outputs)
        if not is_aliased and (changed := _content(copy) != copy.host).any():
            raise CheckFailure(
                "input-modified",
                f"The FFI handler {handler.name} changes its {copy.label}, at {_index(copy, changed)}. JAX's arrays "
                "must not change: to work in place, give ffi_call input_output_aliases.",
            )


def _check_outputs(handler: Handler, outputs: list[_Copy]) -> None:
    """Handlers often get their workspace as one more result, which need not be filled. So only the first must be."""
    for place, copy in enumerate(outputs):
        if (unwritten := copy.array.unwritten()) is None:
            continue
        is_bytes = copy.array.dtype in (np.int8, np.uint8) and len(outputs) > 1
        if place == 0 and not is_bytes:
            origin = copy.array.unwritten_origin(int(unwritten.argmax())) or "Nothing wrote it."
            raise CheckFailure(
                "uninitialised",
                f"The FFI handler {handler.name} leaves {unwritten.sum()} of the {unwritten.size} elements of its "
                f"{copy.label} uninitialised, the first at {_index(copy, unwritten)}. {origin}",
            )
        if not is_bytes:
            run_notes.note(
                f"the FFI handler {handler.name} leaves part of its {copy.label} uninitialised, which is right only "
                "for a workspace; JAX got NaNs there, or a pattern of bits"
            )


def _index(copy: _Copy, mask: Any) -> list[int]:
    """Of the first element that is marked, in a mask of elements or of bytes."""
    flat = int(mask.argmax()) * copy.array.size // mask.size
    return [int(each) for each in np.unravel_index(flat, copy.array.shape)]


def _built() -> bytes:
    source, api = Path(__file__).with_name("bridge.cpp"), Path(jax.ffi.include_dir())

    def arguments(scratch: Path) -> list[str]:
        build.write_libraries(scratch)
        return [f"-I{build.HEADERS}", f"-I{api}", str(source), *build.link_flags(scratch)]

    inputs = [source, api / "xla/ffi/api/c_api.h", build.HEADERS / "gpuops_runtime.h"]
    return build.compiled("libgpuops_xla_ffi.so", inputs, arguments)


@cache
def bridge() -> Bridge:
    return Bridge()
