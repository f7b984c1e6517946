"""The flags that NVRTC and nvcc spell alike."""

import re

from .options import BuildOptions

# These would change what is produced, where a `Binary` needs PTX and a cubin for the chosen architecture.
_RESERVED = re.compile(
    r"--?(arch|code|gencode|gpu-architecture|gpu-code|generate-code|o|output-file|c|compile|dc|device-c|ptx|cubin"
    r"|fatbin|shared|run|dlto|dlink-time-opt|optix-ir)([= ].*)?"
)


def flags(options: BuildOptions, arch: str) -> list[str]:
    for flag in options.flags:
        if _RESERVED.fullmatch(flag):
            raise ValueError(
                f"The flag {flag!r} chooses the compiler's output, which is ours to choose. "
                "Drop it; for an architecture, use archs=."
            )
    chosen = [f"-arch={arch}", f"-std={options.std}", "-G" if options.debug else "-lineinfo", "-Xptxas=-v"]
    if not options.debug:
        chosen.append(f"-Xptxas=-O{options.optimize}")
    if options.fast_math:
        chosen.append("--use_fast_math")
    if options.max_registers:
        chosen.append(f"--maxrregcount={options.max_registers}")
    return [*chosen, *options.flags]


def object_flags(options: BuildOptions, arch: str, *, with_cubin: bool) -> list[str]:
    """For `nvcc -c`. The object gets PTX that the stand-in for the CUDA runtime can read."""
    virtual = arch.replace("sm_", "compute_")
    for_host = ["-O0" if options.debug else "-O1", "-Xcompiler=-fPIC"]  # These define macros, so every pass needs them.
    images = [f"-gencode=arch={virtual},code={code}" for code in [arch] * with_cubin + [virtual]]
    return [*(flag for flag in flags(options, arch) if flag != f"-arch={arch}"), *images, "--no-compress", *for_host]
