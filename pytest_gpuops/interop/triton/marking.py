"""Adds to Triton's PTX what the emulator must know and PTX does not say."""

import re
from collections.abc import Mapping

from ...emulator.analysis.opcodes import PROGRAM_ATTRIBUTE

# A file's name, a line and a column.
_Place = tuple[str, int, int]

_LOCATION = re.compile(r"^(#loc\d*) = loc\((.*)\)$", re.MULTILINE)
_LOAD = re.compile(r"= tt\.load ((?:%[^\s,]+(?:, )?)+).* loc\((#loc\d*)\)$", re.MULTILINE)
_PLACE = re.compile(r'"(.*)":(\d+):(\d+)')
_PRESET = re.compile(r"(\s*)(mov\.[bu]\d+ %\w+, 0x0;)")


def marked_ptx(stages: Mapping[str, str]) -> str:
    """`stages` is a compiled kernel's `asm`: its text at each stage of the compiler."""
    ptx = stages["ptx"]
    # Both before and after optimisation, which may give a load an `other`, or turn a block pointer into a mask.
    undefined = _loads_without_other(stages.get("source", "")) & _loads_without_other(stages.get("ttir", ""))
    files = {number: _file_name(path) for number, path in re.findall(r'\.file\s+(\d+)\s+"(.*)"', ptx)}
    lines, in_assembly, is_undefined = [], False, False
    # The debugging sections are over half of the text.
    for line in re.sub(r"\.section\s+\.debug_\w+\s*\{[^}]*\}", "", ptx).splitlines():
        if line.endswith(" inline asm"):
            in_assembly = " begin " in line
        elif ".loc" in line and (words := line.replace(",", " ").split())[0] == ".loc":
            if in_assembly:  # There LLVM counts the lines of the assembly on top of the source's.
                continue
            is_undefined = (files.get(words[1], ""), int(words[2]), int(words[3])) in undefined
        elif line == "{" and not in_assembly:  # A function's body begins.
            lines.append(f".{PROGRAM_ATTRIBUTE}")
        elif is_undefined and in_assembly:
            line = _as_garbage(line)
        lines.append(line)
    return "\n".join(lines)


def _as_garbage(line: str) -> str:
    """Triton fills what is masked off with zeros, though it does not promise to."""
    if preset := _PRESET.fullmatch(line):
        return f"{preset[1]}gpuops_garbage.{preset[2]}"
    return f"\tgpuops_garbage.padding;\n{line}" if re.match(r"\s*cp\.async\.c[ag]\.", line) else line


def _loads_without_other(text: str) -> set[_Place]:
    """Where Triton's IR has loads with a pointer and a mask, and none with an `other` too."""
    locations = dict(_LOCATION.findall(text))
    by_count: dict[int, set[_Place | None]] = {1: set(), 2: set(), 3: set()}
    for operands, location in _LOAD.findall(text):
        by_count.setdefault(operands.count("%"), set()).add(_innermost(location, locations))
    return {place for place in by_count[2] - by_count[3] if place}


def _innermost(location: str, locations: Mapping[str, str]) -> _Place | None:
    """Follows `"x"(#loc3)` and `callsite(#loc3 at #loc4)` to #loc3, and so on to `"file.py":12:7`."""
    text = locations.get(location, "")
    if place := _PLACE.fullmatch(text):
        return _file_name(place[1]), int(place[2]), int(place[3])
    inner = re.search(r"\((#loc\d*)", text)
    return _innermost(inner[1], locations) if inner else None


def _file_name(path: str) -> str:
    """PTX and the IR escape other characters in different ways, and may differ in the folder."""
    return re.sub(r"\\[0-7]{3}(?=\\|[^0-9A-F]|$)|\\[0-9A-F]{2}|[^ -~]", "", path).rpartition("/")[2]
