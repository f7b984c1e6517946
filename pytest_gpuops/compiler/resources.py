"""Reads a kernel's registers and local memory from its cubin, which needs no GPU."""

import struct
from collections.abc import Iterator

_SYMBOL = struct.Struct("<I20x")
_SECTION = struct.Struct("<I20xQQ24x")
# Each attribute in .nv.info has a format, a kind and two bytes, which in one format give the length of more.
_ATTRIBUTE = struct.Struct("<BBH")
_SIZED_FORMAT = 4
_FRAME_SIZE, _REGISTER_COUNT = 0x11, 0x2F


def registers_and_local_bytes(cubin: bytes, symbol: str) -> tuple[int, int]:
    """For each thread. Local memory holds spilled registers, and arrays that could not be kept in registers."""
    sections = _sections(cubin)
    names = [_text(sections[".strtab"], start) for (start,) in _SYMBOL.iter_unpack(sections[".symtab"])]
    found = {kind: value for kind, index, value in _attributes(sections[".nv.info"]) if names[index] == symbol}
    return found[_REGISTER_COUNT], found.get(_FRAME_SIZE, 0)


def _text(table: bytes, start: int) -> str:
    return table[start : table.index(0, start)].decode()


def _sections(elf: bytes) -> dict[str, bytes]:
    first, count, names_index = struct.unpack_from("<Q12xHH", elf, 40)
    headers = _SECTION.iter_unpack(elf[first : first + count * _SECTION.size])
    contents = [(name, elf[start : start + size]) for name, start, size in headers]
    return {_text(contents[names_index][1], name): content for name, content in contents}


def _attributes(info: bytes) -> Iterator[tuple[int, int, int]]:
    """The kind, the symbol's index and the value of each attribute that we want."""
    place = 0
    while place < len(info):
        form, kind, length = _ATTRIBUTE.unpack_from(info, place)
        place += _ATTRIBUTE.size
        if kind in (_FRAME_SIZE, _REGISTER_COUNT):
            index, value = struct.unpack_from("<II", info, place)
            yield kind, index, value
        place += length if form == _SIZED_FORMAT else 0
