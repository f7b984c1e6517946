"""What a user may choose about a build."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class BuildOptions:
    include_dirs: tuple[Path, ...] = ()
    defines: tuple[tuple[str, str], ...] = ()
    debug: bool = False
    fast_math: bool = False

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any], folder: Path) -> "BuildOptions":
        """Read the keyword arguments of `load_kernels`. Relative paths start at `folder`."""
        known = [field.name for field in fields(cls)]
        for name in keywords:
            if name not in known:
                raise TypeError(f"Unknown build option {name!r}. The options are: {', '.join(known)}.")
        return cls(
            include_dirs=tuple(folder / path for path in keywords.get("include_dirs", ())),
            defines=tuple((name, str(value)) for name, value in keywords.get("defines", {}).items()),
            debug=keywords.get("debug", False),
            fast_math=keywords.get("fast_math", False),
        )
