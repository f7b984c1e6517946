"""Finds the host functions of a CUDA source by name, and builds libraries from which they can be called."""

import ctypes
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..compiler import Program, names
from ..compiler.builder import Builder, Result
from ..compiler.cpp_declarations import Declaration, declarations, spell
from ..compiler.host_program import HostFunction, described_function, is_member, load_library
from ..errors import CompileError, UnknownName
from ..ptx.demangle import demangle
from . import guard, modules
from .linking import ExpandingRoute, LauncherRoute, Libraries

_EXPLICIT_INSTANCE = re.compile(r"\btemplate\s+[\w:\s*]+?([\w:]+\s*<[^;(){}]*>)\s*\([^;{}]*\)\s*;")
_EXPLICIT_CLASS = re.compile(r"^\s*template\s+(?:struct|class)\s+([\w:]+\s*<[^;(){}]*>)\s*;", re.MULTILINE)
_FFI_HANDLER = re.compile(r"^\s*XLA_FFI_DEFINE_HANDLER_SYMBOL\s*\(\s*(\w+)", re.MULTILINE)
_ADAPTED = re.compile(r"&gpuops_probe::gpuops_callable<decltype\((.*)\), \1>::gpuops_run")
_NOT_A_HOST_VARIABLE = re.compile(
    r"const|constexpr|using|typedef|struct|class|enum|union|template|namespace|extern|__(device|constant|managed|shared)__"
)
_VariableReceiver = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)


class Library:
    """One loaded copy of a source, with host and device variables of its own."""

    def __init__(self, content: bytes) -> None:
        self.loaded = load_library(content)
        guard.watch(self.loaded)

    def variables(self) -> dict[str, tuple[int, int]]:
        """The address and the size of each device variable, by name."""
        found = {}

        def receive(symbol: bytes, address: int, nbytes: int) -> None:
            name = demangle(symbol.decode())
            found[symbol.decode() if "<" in name else name] = address, nbytes

        self.loaded.gpuops_list_variables(_VariableReceiver(receive))
        return found

    def entry(self, place: int) -> Any:
        return self.loaded[f"gpuops_call_{place}"]

    def address(self, place: int) -> int:
        """Of the function itself."""
        return int(ctypes.CFUNCTYPE(ctypes.c_void_p)((f"gpuops_address_{place}", self.loaded))())


@dataclass(frozen=True)
class Build:
    libraries: Libraries
    addresses: tuple[str, ...]
    """The C++ expression for each function that can be called, by its place."""


class LauncherProgram:
    """The first build has every host function that is likely to be asked for. Any other gets a build of its own."""

    def __init__(self, program: Program, *, for_gpu: bool) -> None:
        self._program = program
        snapshot, source = program.snapshot, program.source
        self._builder = Builder(snapshot, [LauncherRoute(program.arch, for_gpu)])
        self._first_builder = Builder(snapshot, [LauncherRoute(program.arch, for_gpu, instantiates=False)])
        self._texts = [*(text for text in snapshot.headers.values() if "<<<" in text), source.text]
        expander = Builder(snapshot, [ExpandingRoute(program.arch, for_gpu)])
        self._expanded = expander.build([]).content.decode(errors="replace")
        own = names.declared_functions([self._expanded])
        self._functions = names.declared_functions([*snapshot.headers.values(), source.text]) | own
        self._declared = {name: found for name in own if (found := list(filter(_is_on_the_host, own[name])))}
        self._functors = names.declared_functors([*snapshot.headers.values(), source.text])
        self._handlers = [name for text in self._texts for name in _FFI_HANDLER.findall(text)]
        self._uses_tensorflow = any("tensorflow" in framework.namespaces for framework in snapshot.frameworks)
        modules.texts_in_no_file[source.name] = source.text

    def names(self) -> list[str]:
        functions = {name + "<...>" * found[0].is_template for name, found in self._declared.items()}
        functors = {name + "<...>" * is_template for name, is_template in self._functors.items()}
        return sorted({*functions, *functors, *self._handlers})

    @cached_property
    def has_host_variables(self) -> bool:
        return any(
            each.parameter_list is None and len(each.head) > 2
            for each in declarations(self._expanded)
            if not any(_NOT_A_HOST_VARIABLE.fullmatch(token.text) for token in each.head[:3])
        )

    def find(self, name: str) -> tuple[Build, str]:
        """The build that has the function, and the expression for its address."""
        known = self.names()
        if not names.is_plain_expression(name):
            raise self._unknown(name)
        qualified = names.qualify(name, known)
        overloads = self._functions.get(names.bare(qualified), [])
        if overloads and not any(map(_is_on_the_host, overloads)):
            raise self._unknown(name, " That is device code: start a kernel with kernels[name].launch(...).")
        if len(plain := [each for each in self._declared.get(qualified, []) if not each.is_template]) > 1:
            choices = " or ".join(repr(f"{name}({', '.join(map(spell, each.parameters))})") for each in plain)
            raise CompileError(f"The host function {name!r} is overloaded. Choose one by its parameters: {choices}.")
        address = self._address(qualified)
        if address in self._likely and address in self._base.addresses:
            return self._base, address
        try:
            return _as_build(self._builder.build([address])), address
        except CompileError as error:
            reason = names.lookup_error(self._program.source.name, name, known, error)
            if isinstance(reason, UnknownName):
                raise self._unknown(name) from None
            raise (
                CompileError(str(reason).replace("kernel", "host function", 1))
                if "kernel_names" in error.log
                else error
            ) from None

    def describe(self, name: str, address: str, library: Library, place: int) -> HostFunction:
        bare = names.bare(names.qualify(name, self.names()))
        overloads = [each for each in self._functions.get(bare, []) if _is_on_the_host(each)]
        labels = names.parameter_names(overloads or names.defined_by_macros(bare, self._texts))
        with_layouts: Callable[..., Any] = self._program.with_layouts
        function = described_function(name, library.loaded, place, labels)
        return function.with_parameters(with_layouts(_ADAPTED.sub(r"\1", address), function.parameters))

    @cached_property
    def _likely(self) -> list[str]:
        """None of these may instantiate a template that the file does not."""
        plain = [name for name, found in self._declared.items() if len(found) == 1 and not found[0].is_template]
        instances = [names.qualify(each, self._declared) for each in _EXPLICIT_INSTANCE.findall(self._expanded)]
        guesses = [*plain, *self._handlers, *(each for each in instances if names.bare(each) in self._declared)]
        classes = (names.qualify(each, self._functors) for each in _EXPLICIT_CLASS.findall(self._expanded))
        guesses += [each for each in classes if names.bare(each) in self._functors]
        return list(dict.fromkeys(self._address(name) for name in guesses))

    @cached_property
    def _base(self) -> Build:
        return _as_build(self._first_builder.build(self._likely, guessed=True))

    def _address(self, name: str) -> str:
        """A launcher may share its name with its kernel. Its parameters tell them apart."""
        found = self._declared.get(name, [])
        if len(found) == 1 and len(self._functions[name]) > 1 and not found[0].is_template:
            name = f"{name}({', '.join(map(spell, found[0].parameters))})"
        name = re.sub(r"\s*([<>,])\s*", r"\1", name.strip())
        if self._uses_tensorflow:  # Its files declare this short name inside their namespaces.
            name = re.sub(r"(?<![\w:])GPUDevice\b", "Eigen::GpuDevice", name)
        function, parenthesis, parameters = name.partition("(")
        if parenthesis and function.count("<") == function.count(">"):
            return f"gpuops_probe::gpuops_overload<void({parameters}>::gpuops_of(&{function})"
        is_member_function = re.search(r">::\w+$", name)
        if names.bare(name) in self._functors and not is_member_function:
            name += "::operator()"
        elif not (is_member_function or self._uses_tensorflow):
            return f"&{name}"
        return f"&gpuops_probe::gpuops_callable<decltype(&{name}), &{name}>::gpuops_run"

    def _unknown(self, name: str, advice: str = "") -> UnknownName:
        known = self.names()
        if not advice and any("<" in each for each in known):
            advice = ' Spell out a template\'s arguments, as in "name<float, 4>".'
        return UnknownName(
            f"{self._program.source.name} has no host function {name!r}. "
            f"Its host functions are: {', '.join(known) or 'none'}.{advice}"
        )


def _as_build(result: Result) -> Build:
    return Build(Libraries.from_bytes(result.content), result.kernels)


def _is_on_the_host(function: Declaration) -> bool:
    return not function.is_device_code and not is_member(function)
