"""Checks each op of PyTorch's OpInfo database against itself in float64, on the CPU.

Each op gets the shapes and the range of values of its own largest small sample. In float32 every op should pass. In
bfloat16 a failure should name a precision= that clears it. Otherwise it is counted as PyTorch's own fault only if the
same op passes when it computes in float32 and rounds once, as a fused kernel would.

Usage: python benchmarks/verdict_opinfo.py [--dtype NAME] [--jobs N] [--every N] [--seed N] [NAME ...]
"""

import argparse
import re
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from pytest_gpuops import CheckFailure, Unsupported, get_device, tensor
from pytest_gpuops.verify.api import CheckOp
from pytest_gpuops.verify.search import Session

LARGEST_SAMPLE = 2000
LEFT_OUT = {
    "random": "rand.*|normal.*|bernoulli|multinomial|uniform|cauchy|exponential|geometric|log_normal|.*dropout.*"
    "|.*rrelu|.*fractional_max.*|.*multi_head_attention_forward",
    "factorisation": r"linalg\.(?!cross|vecdot|vector_norm|multi_dot|diagonal|vander).*|cholesky.*|lu.*|qr|geqrf|ormqr"
    "|.*svd.*|pca_lowrank|pinverse|logdet|triangular_solve|norm.nuc",
    "not a function of the values": ".*empty.*|as_strided.*|resize.*|jiterator.*",
}
OPS = {".".join(filter(None, (op.name, op.variant_test_name))): op for op in op_db}


def as_function(op, dtype):
    """The op as a function of its sample's float tensors, and their declarations. None if no sample has any."""

    def varying(leaves):
        return [
            place for place, x in enumerate(leaves) if isinstance(x, torch.Tensor) and x.dtype == dtype and x.numel()
        ]

    def is_plain(leaf):
        """A dtype= argument would keep the reference from computing in float64."""
        return leaf.layout == torch.strided if isinstance(leaf, torch.Tensor) else not isinstance(leaf, torch.dtype)

    def call(leaves, tree):
        """On copies, since some ops update an argument, as a batch norm does its running mean."""
        copies = [x.clone() if isinstance(x, torch.Tensor) else x for x in leaves]
        arguments, keywords = pytree.tree_unflatten(copies, tree)
        return [torch.as_tensor(y) for y in pytree.tree_leaves(op(*arguments, **keywords))]

    def has_results(leaves, tree):
        return all(y.numel() and y.dtype != torch.complex32 for y in call(leaves, tree))

    torch.manual_seed(0)
    flattened = [pytree.tree_flatten(((s.input, *s.args), s.kwargs)) for s in op.sample_inputs("cpu", dtype)]
    sized = [(sum(leaves[place].numel() for place in varying(leaves)), leaves, tree) for leaves, tree in flattened]
    usable = [each for each in sized if 0 < each[0] <= LARGEST_SAMPLE and all(map(is_plain, each[1]))]
    largest_first = sorted(usable, key=lambda each: -each[0])
    leaves, tree = next((each[1:] for each in largest_first if has_results(*each[1:])), (None, None))
    if leaves is None:
        return None
    places = varying(leaves)

    def function(*tensors):
        given = dict(zip(places, tensors, strict=True))
        others = (x.to(tensors[0].dtype) if getattr(x, "dtype", None) == dtype else x for x in leaves)
        return call([given.get(place, x) for place, x in enumerate(others)], tree)

    def declared(sample):
        finite = sample[sample.isfinite()].double()
        bounds = {"low": finite.min().item(), "high": finite.max().item()} if finite.numel() else {}
        return tensor(" ".join(map(str, sample.shape)), dtype, **bounds)

    return function, {f"x{place}": declared(leaves[place]) for place in places}


def verdict(case):
    name, dtype_name, seed = case
    op, dtype = OPS[name], getattr(torch, dtype_name)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    def failure(forward, **options):
        try:
            check = CheckOp(get_device("emulator"), lambda: Session(seed=seed, random_examples=0, shrink=False))
            check(forward, function, inputs=inputs, framework="torch", gradients=op.supports_autograd, **options)
        except CheckFailure as found:
            return str(found)

    def fused(*tensors):
        return [y.to(dtype) if y.dtype == torch.float32 else y for y in function(*(x.float() for x in tensors))]

    try:
        if not {dtype, torch.float64} <= op.supported_dtypes("cpu") or not (found := as_function(op, dtype)):
            return "no sample", ""
        function, inputs = found
        if not (report := failure(function)):
            return "passed", ""
        if dtype == torch.float32:
            return "FALSE ALARM", report
        if named := re.search(r'precision="([\w-]+)"', report):
            return ("NOT CLEARED", again) if (again := failure(function, precision=named[1])) else ("cleared", "")
        if again := failure(fused):
            return "FALSE ALARM", again
        return "PyTorch's fault", failure(function, precision=dtype_name) or report
    except Unsupported as refusal:
        return "could not be judged", str(refusal)
    except Exception as error:
        return "raised", f"{type(error).__name__}: {str(error)[:200]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", action="append", choices=["float32", "bfloat16"])
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--every", type=int, default=1, help="take only one op in this many")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    names = options.names or [name for name in OPS if not re.fullmatch("|".join(LEFT_OUT.values()), name)]
    names, wrong = names[:: options.every], 0
    with ProcessPoolExecutor(options.jobs) as pool:
        for dtype in options.dtype or ("float32", "bfloat16"):
            counts = Counter()
            verdicts = pool.map(verdict, [(name, dtype, options.seed) for name in names])
            for name, (outcome, report) in zip(names, verdicts, strict=True):
                counts[outcome] += 1
                if outcome not in ("passed", "no sample"):
                    print(f"== {name}, {dtype}: {outcome}\n{report}".strip(), flush=True)
            print(f"{dtype}: {dict(counts)}", flush=True)
            wrong += counts["FALSE ALARM"] + counts["NOT CLEARED"]
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
