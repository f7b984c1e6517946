"""Runs the passes of `nvcc -c` ourselves, from the commands that `nvcc --dryrun` lists, so that two run side by side.

nvcc parses a file three times, and that is most of a build: cicc makes the PTX, cudafe++ turns the file into plain C++
with a stub for each kernel, and the host's compiler compiles that. Only the last needs what the other two have made.
"""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import external, nvcc, toolkit
from .snapshot import Snapshot, Stage

OBJECT = "host.o"

# What marks the command of each pass. Each must occur once, and nothing else may.
_MARKS = {
    "preprocess device": r'.* -E .* -o "\S+\.cpp1\.ii"',
    "preprocess host": r'.* -E .* -o "\S+\.cpp4\.ii"',
    "cicc": r'"?(\$CICC_PATH/)?cicc"? .*',
    "cudafe++": r"cudafe\+\+ .*",
    "ptxas": r"ptxas .*",
    "fatbinary": r"fatbinary .*",
    "compile": rf'.* -c .*\.cudafe1\.cpp" -o "{OBJECT}"',
}
_VARIABLE = re.compile(r"(\w+)=(.*)")


@dataclass(frozen=True)
class Passes:
    _name: str
    _stage: Stage
    _commands: dict[str, str]
    _variables: dict[str, str]

    @classmethod
    def of(cls, snapshot: Snapshot, stage: Stage, arguments: Sequence[str]) -> "Passes | None":
        """For `nvcc -c` with these arguments. None if its passes are not those that we know, as with -rdc."""
        arguments = [argument for argument in arguments if argument not in nvcc.LISTING_HEADERS]
        command = [toolkit.find_nvcc(), "--dryrun", "--keep", *arguments, "-c", "-o", OBJECT]
        works, listing = external.run(command, stage.root, {"TMPDIR": "."})
        commands, variables = {}, {"TMPDIR": "."}
        for line in re.findall(r"^#\$ (.*?) *$", listing, re.MULTILINE):
            kind = next((kind for kind, mark in _MARKS.items() if re.fullmatch(mark, line)), None)
            if variable := _VARIABLE.fullmatch(line):
                variables[variable[1]] = variable[2]
            elif kind is None or kind in commands:
                return None
            else:
                commands[kind] = line.replace(" --gen_module_id_file", "")
        commands.setdefault("ptxas", "true")  # CUDA 12 runs it only for a cubin.
        if not works or len(commands) < len(_MARKS) or os.name != "posix":
            return None
        passes = cls(snapshot.source.name, stage, commands, variables)
        # Both front ends put this into the names of private symbols. nvcc has one wait for the other to make it.
        passes._file("cicc", "--module_id_file_name").write_text(f"_0_14_gpuops_main_cu_{snapshot.digest[:8]}")
        return passes

    @property
    def preprocessed(self) -> Path:
        return self._file("preprocess device")

    @property
    def ptx(self) -> Path:
        return self._file("cicc")

    @property
    def cubin(self) -> Path:
        return self._file("ptxas")

    @property
    def host_sources(self) -> list[Path]:
        """All that `compile_host_code` reads. The first includes the others."""
        return [
            self._file("cudafe++", "--gen_c_file_name"),
            self._file("cicc", "--stub_file_name"),
            self._file("cicc", "--include_file_name"),
        ]

    @contextmanager
    def separating_host_code(self) -> Iterator[Future[str]]:
        """That goes on beside the block, and has ended after it."""
        with ThreadPoolExecutor(1) as pool:
            yield pool.submit(self._run, "preprocess host", "cudafe++")

    def make_ptx(self) -> None:
        self._run("preprocess device", "cicc")

    def assemble(self) -> str:
        """Return the assembler's log."""
        return self._run("ptxas", "fatbinary")

    def compile_host_code(self) -> None:
        self._run("compile")

    def dependencies(self, side: str) -> set[str]:
        """The files outside the stage that the "device" or the "host" side has read."""
        return nvcc.dependencies(self._stage, f"{side}.d")

    def _file(self, kind: str, option: str = "-o") -> Path:
        name: str = re.findall(rf' {option} "([^"]+)"', self._commands[kind])[-1]
        return self._stage.root / name

    def _run(self, *kinds: str) -> str:
        log = ""
        for kind in kinds:
            listing = f" -MD -MF {kind.split()[1]}.d" if kind.startswith("preprocess") else ""
            # nvcc hands the very same line to a shell.
            result = external.run(["/bin/sh", "-c", self._commands[kind] + listing], self._stage.root, self._variables)
            log += nvcc.checked(self._name, self._stage, *result)
        return log
