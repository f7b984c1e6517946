"""Splits C++ into its top-level declarations, without preprocessing it.

It gives likely names of kernels and of their parameters, which the compiler then confirms or refuses.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<comment>//(?:\\\n|[^\n])*|/\*.*?\*/)
    |(?P<directive>\#(?:\\\n|"(?:\\.|[^"\\\n])*"|//(?:\\\n|[^\n])*|/\*.*?\*/|[^\n])*)
    |(?:u8|[uUL])?R"(?P<fence>[^(\s]*)\(.*?\)(?P=fence)"
    |"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'
    |\d[\w.']*|\w+|::|->|\S""",
    re.DOTALL | re.VERBOSE,
)
_MAX_DEPTH = 128  # Of brackets. Code that walks the tokens recurses once for each.
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_ATTRIBUTE = re.compile(
    r"__(attribute|align|launch_bounds|maxnreg|cluster_dims)__|alignas|decltype|noexcept|__declspec"
)
_CONDITIONAL = re.compile(r"#\s*(if|endif)")
_MACRO_LIKE = re.compile(r"[A-Z][A-Z0-9_]+")
_NAMESPACE_HEAD = re.compile(r"(?:inline )?namespace\b([\w: ]*)")


class Token(NamedTuple):
    text: str
    start: int
    inside: tuple["Token", ...] = ()
    """For a bracket, the tokens up to its closer."""
    end: int = 0


@dataclass(frozen=True)
class Declaration:
    tokens: tuple[Token, ...]
    namespace: tuple[str, ...]
    is_template: bool
    head: tuple[Token, ...]
    """The tokens after any `template<...>`, without attributes."""

    @property
    def parameter_list(self) -> int | None:
        """The place in `head` of a function's parameters; None for anything that is not like a function."""
        place = None
        for index, token in enumerate(self.head):
            is_operator = any(earlier.text == "operator" for earlier in self.head[max(index - 2, 0) : index])
            if token.text in ("{", ":", "->") or (token.text == "=" and not is_operator):
                break
            if token.text == "(" and index:
                place = index
        return place

    @property
    def function_name(self) -> str | None:
        if (place := self.parameter_list) is None:
            return None
        words = _without_angles([token.text for token in self.head[:place]])
        return words[-1] if words and words[-1].isidentifier() else None

    @property
    def defines_function(self) -> bool:
        return self.parameter_list is not None and self.tokens[-1].text == "{"

    @property
    def is_device_code(self) -> bool:
        """Is it a kernel, or a function that only kernels can call?"""
        words = list(flatten(self.head[: self.parameter_list]))
        return "__global__" in words or ("__device__" in words and "__host__" not in words)

    @property
    def parameters(self) -> list[list[Token]]:
        """The tokens of each, without its default value."""
        found: list[list[Token]] = [[]]
        depth, in_default = 0, False
        for token in self.head[self.parameter_list or 0].inside:
            depth += {"<": 1, ">": -1}.get(token.text, 0)
            if token.text == "," and depth <= 0:
                found.append([])
                in_default = False
            elif not (in_default := in_default or token.text == "="):
                found[-1].append(token)
        return found if found[0] else []

    @property
    def parameter_names(self) -> list[str]:
        """An empty string for each that has none."""
        parameters = ([token.text for token in tokens if token.text != "["] for tokens in self.parameters)
        return [words[-1] if len(words) > 1 and words[-1].isidentifier() else "" for words in parameters]


def flatten(tokens: Sequence[Token]) -> Iterator[str]:
    pending = list(reversed(tokens))
    while pending:
        token = pending.pop()
        yield token.text
        pending += reversed(token.inside)


def spell(tokens: Sequence[Token]) -> str:
    return " ".join(token.text + spell(token.inside) + _CLOSERS.get(token.text, "") for token in tokens)


def directives(text: str) -> Iterator[re.Match[str]]:
    return (match for match in _TOKEN.finditer(text) if match["directive"])


def always_launches(text: str) -> bool:
    """Is there a `<<<` outside comments, strings, macros and `#if`?"""
    depth, previous = 0, ""
    for match in _TOKEN.finditer(text) if "<<<" in text else ():
        if conditional := _CONDITIONAL.match(match["directive"] or ""):
            depth += 1 if conditional[1] == "if" else -1
        elif not depth and text.startswith("<<<", match.start()) and previous != "operator":
            return True
        previous = match[0]
    return False


@lru_cache(maxsize=512)
def declarations(text: str, specifiers: frozenset[str] = frozenset()) -> tuple[Declaration, ...]:
    """Empty if the brackets do not match, as in a valid file whose `#if` and `#else` each open one.

    `specifiers` are the macros that are known to give only a part of a declaration, such as an attribute.
    """
    return tuple(_split(_nest(text), (), text, specifiers))


def _nest(text: str) -> list[Token]:
    levels: list[list[Token]] = [[]]
    for match in _TOKEN.finditer(text):
        if match["comment"] or match["directive"]:
            continue
        if match[0] in _CLOSERS.values():
            inside = levels.pop()
            if not levels or _CLOSERS[levels[-1][-1].text] != match[0]:
                return []
            levels[-1][-1] = levels[-1][-1]._replace(inside=tuple(inside), end=match.end())
            continue
        levels[-1].append(Token(match[0], match.start(), (), match.end()))
        if match[0] in _CLOSERS:
            levels.append([])
            if len(levels) > _MAX_DEPTH:
                return []
    return levels[0] if len(levels) == 1 else []


def _split(
    tokens: Sequence[Token], namespace: tuple[str, ...], text: str, specifiers: frozenset[str]
) -> Iterator[Declaration]:
    start = 0
    for index, token in enumerate(tokens):
        following = tokens[index + 1] if index + 1 < len(tokens) else None
        if token.text == ";":
            ends = True
        elif token.text == "{":
            head = " ".join(earlier.text for earlier in tokens[start:index])
            if (scope := _NAMESPACE_HEAD.fullmatch(head)) or head in ('extern "C"', 'extern "C++"'):
                inner = re.findall(r"\w+", scope[1]) if scope else []
                yield from _split(token.inside, (*namespace, *inner), text, specifiers)
                start = index + 1
                continue
            # In `Pair() : first{1}, second{2} {}` only the last brace is the body.
            is_last_brace = following is None or following.text not in ("{", ",")
            ends = is_last_brace and _declaration(tokens[start : index + 1], namespace, specifiers).defines_function
        else:
            may_be_macro = index - start < 2 and tokens[start].text not in specifiers
            ends = may_be_macro and _is_macro_statement(tokens[start : index + 1], following, text)
        if ends:
            yield _declaration(tokens[start : index + 1], namespace, specifiers)
            start = index + 1


def _is_macro_statement(tokens: Sequence[Token], following: Token | None, text: str) -> bool:
    """Is this `DEFINE_KERNEL(float)` on a line of its own, with no semicolon?"""
    if tokens[-1].text != "(" or not _MACRO_LIKE.fullmatch(tokens[0].text):
        return False
    return following is None or (following.text.isidentifier() and "\n" in text[tokens[-1].end : following.start])


def _declaration(tokens: Sequence[Token], namespace: tuple[str, ...], specifiers: frozenset[str]) -> Declaration:
    # In `DEFINE_FUNCTION(name) { ... }`, the macro is all that stands for the function's head.
    is_only_macro = len(tokens) <= 3
    head: list[Token] = []
    depth, previous = 0, ""
    for token in tokens:
        if depth or (previous == "template" and token.text == "<"):
            depth += {"<": 1, ">": -1}.get(token.text, 0)
        elif not _ATTRIBUTE.fullmatch(word := previous if token.text == "(" else token.text):
            head += [token] if word not in specifiers or is_only_macro else []
        previous = token.text
    return Declaration(tuple(tokens), namespace, any(token.text == "template" for token in head), tuple(head))


def _without_angles(words: Sequence[str]) -> list[str]:
    kept, depth = [], 0
    for word in words:
        depth += word == "<"
        if not depth:
            kept.append(word)
        depth -= word == ">" and depth > 0
    return kept
