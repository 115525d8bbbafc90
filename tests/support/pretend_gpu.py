"""A pretend `cuda:0` that computes on the CPU. It refuses to mix devices, and notes waits and memory.

`install` patches PyTorch for good, so it needs a process of its own. The kernels' twins run in place of Triton's.
"""

import sys
import threading
from collections import Counter
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.counting import Memory

HOST, GPU = torch.device("cpu"), torch.device("cuda", 0)
waits = Counter()  # by the function of m2scale in which the host would wait for the GPU
memory = Memory()
card = SimpleNamespace(total_memory=15 << 30, architectures=["sm_75", "sm_90"], capability=(9, 0))

_FACTORIES = ["arange", "as_tensor", "eye", "full", "rand", "randint", "randn", "tensor", "empty", "ones", "zeros"]
_FACTORIES += ["empty_like", "zeros_like"]
_READING_VALUES = {"_local_scalar_dense", "item", "is_nonzero", "nonzero", "masked_select", "_unique2", "bincount"}
_COPYING = {"copy_", "_foreach_copy_", "_has_compatible_shallow_copy_type"}


def home(x):
    """Where a tensor's storage is. What PyTorch makes inside an operator has no home until it meets one that has."""
    return getattr(x.untyped_storage(), "home", HOST)


def _settle(x, device):
    x.untyped_storage().home = device
    if device == GPU and not x.is_meta:
        memory.note(x)
        if memory.live > card.total_memory:
            raise torch.OutOfMemoryError("The pretend GPU is full.")
    return x


def _wait():
    frame = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("m2scale."):
        frame = frame.f_back
    waits[f"{frame.f_globals['__name__']}.{frame.f_code.co_name}" if frame else "outside"] += 1


class _CudaRules(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        inputs = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        homes = {home(x) for x in inputs}
        if GPU in homes:
            self._check(op.overloadpacket.__name__, args, any(x.ndim and home(x) == HOST for x in inputs))
        elif op.namespace == "c10d" and HOST in homes and "barrier" not in str(op):
            raise RuntimeError(f"NCCL was given the host's tensors in {op}")
        result, before = op(*args, **kwargs or {}), {id(x.untyped_storage()) for x in inputs if home(x)}
        if "empty" in op.overloadpacket.__name__.split("_") and result.is_floating_point():
            result.fill_(torch.nan)  # a card's recycled memory may hold anything
        for x in tree_leaves(result):
            if isinstance(x, Tensor) and id(x.untyped_storage()) not in before:
                _settle(x, next((device for device in (GPU, HOST) if device in homes), None))
        return result

    @staticmethod
    def _check(name, args, uses_the_host):
        if uses_the_host and name not in _COPYING and not ("index" in name.split("_") and _is_subscript(name, args)):
            raise RuntimeError(f"{name} was given tensors of both the host and the GPU")
        is_asynchronous = name == "copy_" and args[2:] == (True,)
        by_mask = name == "index" and any(x is not None and x.dtype == torch.bool for x in args[1])
        if (uses_the_host and not is_asynchronous) or name in _READING_VALUES or by_mask:
            _wait()


def _is_subscript(name, args):
    """Only x[indices] may take the indices from the host."""
    return (name == "index" or "put" in name) and home(args[0]) == GPU


class _Transfer(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, device):
        ctx.origin = x.device
        with torch._C._DisableTorchDispatch():
            return _settle(x.clone(), device)

    @staticmethod
    def backward(ctx, grad):
        return grad.to(ctx.origin), None


def _named(device):
    return {"cpu": HOST, "cuda": GPU}.get(torch.device(device).type)


def _patch_tensors():
    convert, as_list, as_array = Tensor.to, Tensor.tolist, Tensor.numpy

    def to(x, *args, copy=False, **kwargs):
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        device = args[0].device if args and isinstance(args[0], Tensor) else device
        if device is None or device.type == x.device.type:
            return convert(x, dtype or x.dtype, copy=copy)
        if not non_blocking:
            _wait()
        return _Transfer.apply(convert(x, dtype or x.dtype), _named(device))

    def numpy(x, force=False):
        if x.is_cuda and not force:
            raise TypeError("NumPy was given a tensor of the GPU")
        return as_array(x, force=force)

    def placing(factory):
        def make(*args, device=None, **kwargs):
            if str(device) == "meta":
                return factory(*args, device=device, **kwargs)
            like = args[0].device if args and isinstance(args[0], Tensor) else HOST
            if device and like.type == "meta":  # as when transformers gives a meta model real buffers
                kwargs["device"] = "cpu"
            return _settle(factory(*args, **kwargs), _named(device or like))

        return make

    Tensor.device = property(lambda x: torch.device("meta") if x.is_meta else home(x) or HOST)
    Tensor.is_cuda, Tensor.is_cpu = property(lambda x: home(x) == GPU), property(lambda x: home(x) != GPU)
    Tensor.to, Tensor.numpy, Tensor.pin_memory = to, numpy, Tensor.clone
    Tensor.cpu, Tensor.tolist = lambda x: to(x, HOST), lambda x: as_list(to(x, HOST))
    torch.utils._device._device_constructors()  # or `with torch.device` would not know the originals
    for name in _FACTORIES:
        setattr(torch, name, placing(getattr(torch, name)))


def _patch_cuda():
    cuda = torch.cuda
    cuda.device_count, cuda.set_device, cuda.get_device_name = lambda: 1, lambda _: None, lambda *_: "pretend GPU"
    cuda.get_device_properties, cuda.get_device_capability = lambda *_: card, lambda *_: card.capability
    cuda.get_arch_list = lambda: card.architectures
    cuda.mem_get_info = lambda *_: (card.total_memory - memory.live, card.total_memory)
    cuda.memory_reserved = cuda.memory_allocated = lambda *_: memory.live
    cuda.max_memory_allocated, cuda.reset_peak_memory_stats = lambda *_: memory.peak, lambda *_: None


def _patch_collectives(accelerator):
    """Gloo runs, under NCCL's name. DeepSpeed's CPU accelerator puts its tensors on the pretend GPU."""
    initialize = dist.init_process_group
    dist.init_process_group = lambda _, **options: initialize("gloo", **options)
    dist.get_backend = lambda *_: "nccl"
    dist.distributed_c10d._get_object_coll_device = lambda group=None: str(GPU)
    accelerator.device_name = accelerator.current_device_name = lambda *_: str(GPU)
    accelerator.is_fp16_supported = lambda: True
    for name, dtype in (("FloatTensor", torch.float32), ("ByteTensor", torch.uint8)):
        setattr(type(accelerator), name, staticmethod(lambda x, dtype=dtype: torch.tensor(x, dtype=dtype, device=GPU)))


def install():
    import torch._dynamo  # noqa: F401  # it inspects PyTorch's functions as it is imported

    from m2scale.kernels.gpu import trials
    from m2scale.model.network import Network
    from m2scale.parallel.engine import deepspeed
    from m2scale.training import worker

    trials.HOMES.clear()
    worker.choose_network = lambda *_: (Network, "")  # benchmarks.gpu_work checks the grouped layers' devices
    _patch_tensors()
    _patch_cuda()
    _patch_collectives(deepspeed.get_accelerator())
    _CudaRules().__enter__()
    run = threading.Thread.run  # a mode holds only on its own thread
    threading.Thread.run = lambda thread: (_CudaRules().__enter__(), run(thread))
