"""Triton reads whether to interpret when it is imported, so each check is a process of its own."""

import json
import re
import sys
from collections import defaultdict

import torch
import triton
from triton.backends.compiler import GPUTarget

from m2scale.kernels.gpu import fused, trials

CPU, NAMES = torch.device("cpu"), [name for name, home in trials.HOMES.items() if home == "fused"]
TYPES = {torch.bfloat16: "*bf16", torch.float32: "*fp32", torch.int64: "*i64", torch.int32: "*i32"}


def interpret():
    """The faults. The interpreter's bf16 is not the GPU's, so that is only compiled."""
    faults = {f"{n} in {t}": trials.fault_of(n, CPU, t) for n in NAMES for t in (torch.float32, torch.float16)}
    x, residual = torch.rand(64, 96).add(1).requires_grad_(), torch.zeros(64, 96)
    for name, out in (
        ("relu_dropout", fused.relu_dropout(x, 0.25)),
        ("add_norm", fused.add_norm(x, residual, torch.ones(96), torch.zeros(96), 0.25)),
    ):
        dropped = out == out.amin(1, keepdim=True)
        (gradient,) = torch.autograd.grad(out, x, torch.randn_like(out))
        if not (0.22 < dropped.float().mean() < 0.28 and torch.equal(gradient == 0, dropped)):
            faults[name] = "its dropout is wrong"
    return {name: fault for name, fault in faults.items() if fault}


def compile_all():
    """The targets that each program was compiled for, with the arguments that the product gives it."""
    targets = defaultdict(list)

    def compile_instead(program, grid, *arguments, **constants):
        named = dict(zip(program.arg_names, arguments, strict=False))
        constants |= {name: None for name, value in named.items() if value is None}
        kinds = {
            n: TYPES[x.dtype] if torch.is_tensor(x) else "i32" if type(x) is int else "fp32" for n, x in named.items()
        }
        source = triton.compiler.ASTSource(program, kinds | dict.fromkeys(constants, "constexpr"), constants)
        for generation in (80, 90):
            compiled = triton.compile(source, target=GPUTarget("cuda", generation, 32))
            assert compiled.asm["cubin"]
            targets[program.__name__].append(re.search(r"\.target (\w+)", compiled.asm["ptx"])[1])

    fused.launch = compile_instead
    for name in NAMES:
        trials._outcome(name, getattr(fused, name), CPU, torch.bfloat16, torch.bfloat16)
    return targets


print(json.dumps({"interpret": interpret, "compile": compile_all}[sys.argv[1]]()))
