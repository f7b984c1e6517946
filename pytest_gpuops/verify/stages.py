"""The stages of every check, in the order in which they add examples."""

from .generate.compilations import FewCompilations
from .generate.selections import Selections
from .generate.stage import Stage
from .guidance.stage import Guidance
from .huge.stage import HugeProbes

STAGES: list[type[Stage]] = [
    FewCompilations,
    Guidance,
    Selections,
    HugeProbes,
]
