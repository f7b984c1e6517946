"""How the test run wants GPUs used. The defaults suit an op in a training program."""

from dataclasses import dataclass


@dataclass
class Settings:
    timeout: float | None = None
    """Seconds of waiting after which a kernel counts as hung."""
    exact_allocations: bool = False
    """No pool and no guard bands, either of which would hide an overrun from compute-sanitizer."""
    poison: bool = True
    """Off for compute-sanitizer's initcheck, to which poisoned memory is initialised."""


settings = Settings()
