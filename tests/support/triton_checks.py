"""Triton reads whether to interpret when it is imported, so each check is a process of its own."""

import json
import re
import sys
import tempfile
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget

from m2scale.config import schema
from m2scale.kernels.gpu import trials
from m2scale.training.grouping import GroupingTrial
from tests.support.grouping import SETTINGS, assert_grouping_changes_nothing, assert_the_gradient_holds_with_dropout

CPU, HOMES = torch.device("cpu"), {name: homes[0] for name, homes in trials.HOMES.items()}
TYPES = {torch.bfloat16: "*bf16", torch.float32: "*fp32", torch.int64: "*i64", torch.int32: "*i32"}


def kernels():
    """The faults. The interpreter's bf16 is not the GPU's, so that is only compiled."""
    faults = {name: trials.fault_of(name, home, CPU, torch.float32) for name, home in HOMES.items()}
    return {name: fault for name, fault in faults.items() if fault}


def grouping(*names):
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            assert_grouping_changes_nothing(Path(folder), CPU, *SETTINGS[name])
    with tempfile.TemporaryDirectory() as folder:
        assert_the_gradient_holds_with_dropout(Path(folder), CPU, "train.batch_tokens=30")
    return names


def compile_all(generation):
    """The PTX target of each program, compiled with the arguments that the product gives it."""
    targets = {}

    def compile_instead(program, *arguments, grid, warmup, num_warps=4, num_stages=3, **constants):
        named = dict(zip(program.arg_names, arguments, strict=False))
        constants |= {name: None for name, value in named.items() if value is None}
        kinds = {
            n: TYPES[x.dtype] if torch.is_tensor(x) else "i32" if type(x) is int else "fp32" for n, x in named.items()
        }
        aligned = [n for n, x in enumerate(arguments) if torch.is_tensor(x) or (type(x) is int and x % 16 == 0)]
        hints = {(n,): [["tt.divisibility", 16]] for n in aligned if not program.params[n].do_not_specialize}
        source = triton.compiler.ASTSource(program, kinds | dict.fromkeys(constants, "constexpr"), constants, hints)
        options = {"num_warps": num_warps, "num_stages": num_stages}
        compiled = triton.compile(source, target=GPUTarget("cuda", int(generation), 32), options=options)
        targets[program.__name__] = re.search(r"\.target (\w+)", compiled.asm["ptx"])[1]

    triton.JITFunction.run = compile_instead
    for name in HOMES.keys() - {"attend", "norm_rotate"}:  # the grouped layers have those
        trials.outcome(name, trials.kernel_in(HOMES[name], name), CPU, torch.bfloat16, torch.bfloat16)
    model = schema.Model.model_validate({"preset": "base", "rotary": True, "qk_norm": True})
    GroupingTrial(model, CPU, torch.bfloat16).gap()
    return targets


if __name__ == "__main__":
    print(json.dumps({"kernels": kernels, "grouping": grouping, "compile": compile_all}[sys.argv[1]](*sys.argv[2:])))
