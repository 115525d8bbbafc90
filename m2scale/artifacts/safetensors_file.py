"""The bytes of a safetensors file, without the two copies of all its tensors that the library makes in memory."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def serialize(tensors: Mapping[str, "Tensor"], metadata: dict[str, str]) -> list[bytes | memoryview]:
    """Parts that join to exactly what `safetensors.torch.save` returns. Those of fp32 tensors are views of them."""
    import torch
    from safetensors.torch import save

    if not tensors or any(tensor.dtype != torch.float32 for tensor in tensors.values()):
        return [save(dict(tensors), metadata)]
    entries, parts, end = dict[str, object](__metadata__=metadata), list[memoryview](), 0
    for name, tensor in sorted(tensors.items()):
        start, end = end, end + tensor.nbytes
        entries[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": [start, end]}
        parts.append(tensor.detach().cpu().contiguous().view(-1).numpy().view("u1").data)
    header = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    header += b" " * (-len(header) % 8)
    return [len(header).to_bytes(8, "little") + header, *parts]
