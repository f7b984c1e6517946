"""What a user may choose about a build."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

_STANDARDS = ("c++11", "c++14", "c++17", "c++20", "c++23")
_COMPILERS = ("auto", "nvrtc", "nvcc", "host")
_MACRO = re.compile(r"[A-Za-z_]\w*(\([\w\s,.]*\))?", re.ASCII)
_ARCH = re.compile(r"(?:sm_|compute_)?(\d{1,2})\.?(\d[af]?)")
# The cache must see which files a build reads, so raw flags that choose them become the options that they spell.
_FLAG_SPELLINGS = {
    **dict.fromkeys(("--include-path", "--system-include", "-isystem", "-iquote", "-I"), "include_dirs"),
    **dict.fromkeys(("--pre-include", "-include"), "pre_includes"),
    **dict.fromkeys(("--define-macro", "-D"), "defines"),
    "-L": "library_dirs",
}
_OPTION_FILE_FLAGS = ("@", "--options-file", "-optf")


@dataclass(frozen=True)
class BuildOptions:
    include_dirs: tuple[Path, ...] = ()
    pre_includes: tuple[str, ...] = ()
    defines: tuple[tuple[str, str], ...] = ()
    std: str = "c++17"
    optimize: int = 3
    debug: bool = False
    fast_math: bool = False
    flags: tuple[str, ...] = ()
    compiler: str = "auto"
    # For CUDA alone.
    max_registers: int | None = None
    archs: tuple[str, ...] = ()
    # For CPU kernels alone.
    library_dirs: tuple[Path, ...] = ()
    libraries: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    openmp: bool = False

    @classmethod
    def from_keywords(
        cls, keywords: Mapping[str, Any], folder: Path, defaults: "BuildOptions | None" = None
    ) -> "BuildOptions":
        """Read the keyword arguments of `load_kernels`. Relative paths start at `folder`.

        A value replaces its default, but a list adds to it.
        """
        options = defaults or cls()
        for name, value in keywords.items():
            if name not in _READERS:
                raise TypeError(f"Unknown build option {name!r}. The options are: {', '.join(_READERS)}.")
            options = options._with(name, value, folder.absolute())
        return options

    def _with(self, name: str, value: Any, folder: Path) -> "BuildOptions":
        try:
            new = _READERS[name](value, folder)
        except (TypeError, ValueError) as error:
            raise type(error)(f"The build option {name}={value!r} {error}") from None
        options, old = self, getattr(self, name)
        if name in ("flags", "link_flags"):
            new, spelled = _split_off_spelled_options(new)
            options = self.from_keywords(spelled, folder, self)
        if name == "defines":
            new = tuple(dict(old + new).items())
        elif name in ("include_dirs", "library_dirs"):
            new = new + old  # The first folder wins, unlike the first flag.
        elif isinstance(new, tuple) and name != "archs":
            new = old + new
        return replace(options, **{name: new})


class Defaults(NamedTuple):
    cuda: BuildOptions = BuildOptions()
    host: BuildOptions = BuildOptions()


def _split_off_spelled_options(flags: Iterable[str]) -> tuple[tuple[str, ...], dict[str, Any]]:
    kept: list[str] = []
    spelled: dict[str, Any] = {}
    remaining = iter(flags)
    for flag in remaining:
        if spelling := next(filter(flag.startswith, _FLAG_SPELLINGS), None):
            value = flag.removeprefix(spelling).lstrip("= ") or next(remaining, "")
            spelled.setdefault(_FLAG_SPELLINGS[spelling], []).append(value)
        elif (standard := flag.lstrip("-").removeprefix("std=")) in _STANDARDS:
            spelled["std"] = standard
        elif re.fullmatch(r"-O[0-3]", flag):  # NVRTC does not know it.
            spelled["optimize"] = int(flag[-1])
        else:
            kept.append(flag)
            if re.fullmatch(r"-X\w+|--\w+-options", flag):  # What follows is another tool's.
                kept.append(next(remaining, ""))
    return tuple(kept), spelled


def _strings(value: Any, _: Path) -> tuple[str, ...]:
    items = [value] if isinstance(value, str | os.PathLike) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str | os.PathLike) for item in items):
        raise TypeError("is not a list of strings.")
    strings = tuple(map(os.fspath, items))
    if not all(strings) or any(re.search(r"[\0\r\n]", string) for string in strings):
        raise ValueError("has an item that is empty or not one line of text.")
    return strings


def _folders(value: Any, folder: Path) -> tuple[Path, ...]:
    paths = tuple(folder / os.path.expanduser(path) for path in _strings(value, folder))
    for path in paths:
        if not path.is_dir():
            raise ValueError(f"names {path}, which is not a folder.")
    return paths


def _names_or_files(value: Any, folder: Path) -> tuple[str, ...]:
    """Compilers run in a scratch folder, so the names of files that exist become full paths."""
    return tuple(str(folder / item) if os.path.isfile(folder / item) else item for item in _strings(value, folder))


def _flags(value: Any, folder: Path) -> tuple[str, ...]:
    flags = _names_or_files(value, folder)
    for flag in flags:
        if flag.startswith(_OPTION_FILE_FLAGS):
            raise ValueError("reads flags from a file, whose changes the cache would miss. List the flags themselves.")
        if re.fullmatch(r"-\S+( +\S+)* +-.*", flag):
            raise ValueError("has several flags in one string. Give a list with one flag in each item.")
    return flags


def _defines(value: Any, folder: Path) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, Mapping):
        pairs = (item.partition("=") for item in _strings(value, folder))
        value = {name: text if equals else None for name, equals, text in pairs}
    defines = []
    for name, meaning in value.items():
        text = "1" if meaning is None else str(int(meaning) if isinstance(meaning, bool) else meaning)
        if not isinstance(name, str) or not _MACRO.fullmatch(name):
            raise ValueError(f"defines {name!r}, which is not a macro's name.")
        if re.search(r"[\0\r\n]|\\\s*$", text):
            raise ValueError(f"gives {name} more than one line. Put such a macro in a header.")
        defines.append((name, text))
    return tuple(defines)


def _archs(value: Any, folder: Path) -> tuple[str, ...]:
    names = [str(item) for item in value] if isinstance(value, list | tuple) else [str(value)]
    matches = [_ARCH.fullmatch(name) for name in names]
    if not all(matches):
        raise ValueError(
            f"names the unknown architecture {names[matches.index(None)]!r}. Write one as sm_90 or sm_90a."
        )
    return tuple(f"sm_{match[1]}{match[2]}" for match in matches if match)


def _boolean(value: Any, _: Path) -> bool:
    if not isinstance(value, bool):
        raise TypeError("is not True or False.")
    return value


def _one_of(choices: tuple[str, ...]) -> Callable[[Any, Path], str]:
    def read(value: Any, _: Path) -> str:
        if value not in choices:
            raise ValueError(f"is not one of {', '.join(choices)}.")
        return str(value)

    return read


def _integer(low: int, high: int) -> Callable[[Any, Path], int]:
    def read(value: Any, _: Path) -> int:
        if type(value) is not int or not low <= value <= high:
            raise ValueError(f"is not an integer from {low} to {high}.")
        return value

    return read


_READERS: dict[str, Callable[[Any, Path], Any]] = {
    "include_dirs": _folders,
    "pre_includes": _names_or_files,
    "defines": _defines,
    "std": _one_of(_STANDARDS),
    "optimize": _integer(0, 3),
    "debug": _boolean,
    "fast_math": _boolean,
    "flags": _flags,
    "compiler": _one_of(_COMPILERS),
    "max_registers": _integer(16, 255),
    "archs": _archs,
    "library_dirs": _folders,
    "libraries": _strings,
    "link_flags": _flags,
    "openmp": _boolean,
}
