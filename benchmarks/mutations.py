"""Makes one-token changes to the corpora's correct kernels, and counts those that a check catches. Needs no GPU.

    python benchmarks/mutations.py [--count 520] [--jobs 16] [--max-elements N]

A survivor is explained if the coverage note names its line or one that the original reaches, if it compiles to the same
PTX, or if a second check with another seed gets the very same bits from it as from the original. Read the others.
"""

import argparse
import hashlib
import random
import re
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

from corpus import FOLDERS, check_case

from pytest_gpuops import CheckFailure, CompileError, DeviceArray, Unsupported, get_device
from pytest_gpuops.emulator import coverage

SWAPS = {"+": "-", "-": "+", "*": "+", "/": "*", "%": "/", "<": "<=", "<=": "<", ">": ">=", ">=": ">", "==": "!="}
SWAPS |= {"!=": "==", "&&": "||", "||": "&&", "+=": "-=", "-=": "+=", "<<": ">>", ">>": "<<", "&": "|", "|": "&"}
SWAPS |= {"min": "max", "max": "min", "fmaxf": "fminf", "fminf": "fmaxf", "__syncthreads()": "", "__threadfence()": ""}
# Operators count only between spaces, which leaves out pointers and templates.
TOKEN = re.compile(
    r"(?<= )([-+*/%<>&|]|[-+<>=!]=|&&|\|\||<<|>>)(?= )|\b(f?(min|max)f?)(?=\()|__(syncthreads|threadfence)\(\)"
    r"|(?<![\w.])\d+(?![\w.])"
)


def all_mutations():
    for folder in FOLDERS:
        for number, line in enumerate((folder / "good.cu").read_text().splitlines(), start=1):
            for token in () if line.startswith("#") else TOKEN.finditer(line.partition("//")[0]):
                new = str(int(token[0]) + 1) if token[0].isdigit() else SWAPS.get(token[0])
                if new is not None:
                    yield folder, number, line[: token.start()] + new + line[token.end() :]


def results(folder, source, options):
    """A digest of the results of each call, by a digest of its arguments."""
    found, device = {}, get_device("emulator")

    def digest(values):
        parts = [each.numpy().tobytes() if isinstance(each, DeviceArray) else repr(each).encode() for each in values]
        return hashlib.sha256(b"".join(parts)).digest()

    def recorded(function):
        def call(*arguments):
            if device.is_probing:
                return function(*arguments)
            key, returned = digest(arguments), function(*arguments)
            found.setdefault(key, digest(returned if isinstance(returned, tuple | list) else [returned]))
            return returned

        call.__wrapped__ = function
        return call

    check_case(folder, source, 2, recorded, **dict(options))
    return found


results_of_original = cache(results)


def lines_unreached(source):
    ranges = coverage.drain().unreached().get(str(source), [])
    return {line for first, last in ranges for line in range(first, last + 1)}


@cache
def unreached_in_original(folder, options):
    check_case(folder, folder / "good.cu", 1, **dict(options))
    return lines_unreached(folder / "good.cu")


def code(source, folder):
    kernels = get_device("emulator").load_kernels(source, include_dirs=[folder])
    return re.sub(r"\s\.(loc|file)\s.*", "", kernels._program.base.ptx)


def verdict(options, mutation):
    folder, number, new_line = mutation
    lines = (folder / "good.cu").read_text().splitlines()
    lines[number - 1] = new_line
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch) / "good.cu"
        source.write_text("\n".join(lines))
        coverage.drain()
        try:
            check_case(folder, source, 1, **dict(options))
        except CheckFailure:
            return "caught"
        except CompileError:
            return "does not compile"
        except Unsupported:
            return "refused, not passed"
        unreached = lines_unreached(source)
        if number in unreached or (unreached and unreached - unreached_in_original(folder, options)):
            return "survives, and the coverage note points to it"
        if code(source, folder) == code(folder / "good.cu", folder):
            return "survives with the same PTX"
        try:
            mutated, original = (
                results(folder, source, options),
                results_of_original(folder, folder / "good.cu", options),
            )
        except CheckFailure:
            return "UNEXPLAINED: caught only with another seed"
        if all(mutated[key] == original[key] for key in mutated.keys() & original.keys()):
            return "survives with the same results"
        return "UNEXPLAINED: changes results, within the error bound"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=520)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--max-elements", type=int)
    given = parser.parse_args()
    options = (("max_elements", given.max_elements),) if given.max_elements else ()
    mutations = list(all_mutations())
    chosen = random.Random(0).sample(mutations, min(given.count, len(mutations)))
    totals = Counter()
    with ProcessPoolExecutor(given.jobs) as pool:
        for (folder, number, line), outcome in zip(chosen, pool.map(partial(verdict, options), chosen), strict=True):
            totals[outcome] += 1
            if outcome != "caught":
                print(f"[{totals.total()}] {outcome}: {folder.name}:{number}: {line.strip()}", flush=True)
    print(f"\n{len(chosen)} of {len(mutations)} possible changes")
    for outcome, count in totals.most_common():
        print(f"{count:5} {outcome}")


if __name__ == "__main__":
    main()
