"""Source text, and the local headers that it includes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)


@dataclass(frozen=True)
class Source:
    text: str
    name: str
    """Shown in errors and reports. For a file it is the full path."""
    folder: Path | None = None
    """Where quoted includes are looked for first."""

    @classmethod
    def read(cls, path: Path) -> "Source":
        if not path.is_file():
            raise FileNotFoundError(f"There is no kernel source at {path}. A relative path starts at the test file.")
        return cls(path.read_text(encoding="utf-8-sig"), str(path), path.parent)

    def headers(self, include_dirs: Sequence[Path]) -> tuple[tuple[str, bytes], ...]:
        """The path and content of every local header that the source may include, at any depth."""
        found: dict[str, bytes] = {}
        search = [self.folder, *include_dirs] if self.folder else list(include_dirs)
        pending = [(self.text.encode(), search)]
        while pending:
            content, folders = pending.pop()
            for name in _INCLUDE.findall(content):
                for path in ((folder / name.decode()).resolve() for folder in folders):
                    if str(path) not in found and path.is_file():
                        found[str(path)] = path.read_bytes()
                        pending.append((found[str(path)], [path.parent, *search]))
        return tuple(found.items())
