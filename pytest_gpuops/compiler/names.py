"""Finds the names of kernels, parameters and variables, in source text and in mangled symbols.

The source is only skimmed, so its names serve as guesses and labels. The compiler has the last word.
"""

import re
from dataclasses import dataclass

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_ATTRIBUTE = re.compile(r"\b__(?:launch_bounds|maxnreg|cluster_dims|attribute)__\s*\((?:[^()]|\([^()]*\))*\)")
_DECLARATION = re.compile(r"\b__global__\b[\w\s]*?(\w+)\s*\(((?:[^()]|\([^()]*\))*)\)")
_BRACKETED = re.compile(r"<[^<>]*>|\[[^\[\]]*\]|\([^()]*\)")
_PARAMETER_NAME = re.compile(r"[\s*&](\w+)\s*(?:=.*)?$", re.DOTALL)
_LENGTH = re.compile(r"L?(\d+)")


@dataclass(frozen=True)
class Declaration:
    is_template: bool
    parameter_names: list[str]


def declared_kernels(text: str) -> dict[str, Declaration]:
    code = _ATTRIBUTE.sub(" ", _COMMENT_OR_STRING.sub(" ", text))
    found = {}
    for match in _DECLARATION.finditer(code):
        start = max(code.rfind(end, 0, match.start()) for end in ";}") + 1
        is_template = re.search(r"\btemplate\b", code[start : match.start()]) is not None
        found[match[1]] = Declaration(is_template, _parameter_names(match[2]))
    return found


def _parameter_names(parameters: str) -> list[str]:
    while _BRACKETED.search(parameters):
        parameters = _BRACKETED.sub(" ", parameters)
    matches = (_PARAMETER_NAME.search(parameter.strip()) for parameter in parameters.split(","))
    return [match[1] if match else "" for match in matches]


def demangle(symbol: str) -> str:
    """The qualified name in a mangled symbol, with `<...>` for template arguments."""
    if not symbol.startswith("_Z"):
        return symbol
    nested = symbol.startswith("_ZN")
    position = 3 if nested else 2
    parts: list[str] = []
    while (nested or not parts) and (length := _LENGTH.match(symbol, position)):
        position = length.end() + int(length[1])
        parts.append(symbol[length.end() : position])
    name = "::".join(part for part in parts if not part.startswith(("_GLOBAL__N_", "_INTERNAL_")))
    return (name + "<...>" if symbol.startswith("I", position) else name) if name else symbol


def unqualified(name: str) -> str:
    return name.partition("<")[0].rpartition("::")[2].strip()
