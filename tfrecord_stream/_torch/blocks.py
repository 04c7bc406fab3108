"""Copies many tensors to a device as a few blocks, and gives views of those."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

# In bytes. Compiled kernels copy an input that is not aligned.
_ALIGNMENT = 64
# A tensor is cut loose from a block of this size if it takes less than one part in so many.
_LARGE_BLOCK, _MINOR = 256 << 10, 8


class Copies(NamedTuple):
    tensors: list[torch.Tensor]
    # One tensor for each allocation on the device that they use.
    owners: list[torch.Tensor]


def can_join(tensor: torch.Tensor) -> bool:
    """Whether it is nothing but values in the host's memory."""
    is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and tensor.is_cpu
    return is_plain and not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested)


def copied(tensors: Sequence[torch.Tensor], device: torch.device) -> Copies:
    """On a GPU, the copies are queued on the current stream.

    Each dtype has a block of its own, since `torch.save` refuses a storage that has several.
    """
    groups: dict[torch.dtype, list[int]] = {}
    for number, tensor in enumerate(tensors):
        groups.setdefault(tensor.dtype, []).append(number)
    results, owners = list(tensors), []
    for numbers in groups.values():
        own = _of_one_dtype([tensors[number] for number in numbers], device)
        for number, tensor in zip(numbers, own.tensors, strict=True):
            results[number] = tensor
        owners += own.owners
    return Copies(results, owners)


def _of_one_dtype(tensors: list[torch.Tensor], device: torch.device) -> Copies:
    tensors = [each if each.ndim == 1 or _is_dense(each) else each.contiguous() for each in tensors]
    host, sizes, places = _joined(tensors, is_pinned=device.type == "cuda")
    # torch reuses pinned memory only once the copies from it have run.
    block = host.to(device, non_blocking=True)
    # Ordinary views share the version that autograd checks, so that changing one feature in place
    # would spoil the backward pass of all the others.
    parts = block.unsafe_split_with_sizes(sizes)
    copies = Copies([], [block])
    for tensor, place in zip(tensors, places, strict=True):
        part = parts[place]
        # Labels that are kept for a metric must not hold on to the rest of their batch.
        if block.nbytes >= _LARGE_BLOCK and _MINOR * part.nbytes < block.nbytes:
            copies.owners.append(part := part.clone())
        is_flat = tensor.ndim == 1
        copies.tensors.append(part if is_flat else part.as_strided(tensor.shape, tensor.stride()))
    return copies


def _joined(
    tensors: list[torch.Tensor], is_pinned: bool
) -> tuple[torch.Tensor, list[int], list[int]]:
    """The block, the sizes of its parts, and which of those the tensors are. The others pad."""
    dtype = tensors[0].dtype
    unit = math.ceil(_ALIGNMENT / dtype.itemsize)
    parts, places, paddings = list[torch.Tensor](), [], dict[int, torch.Tensor]()
    for tensor in tensors:
        places.append(len(parts))
        parts.append(tensor if tensor.ndim == 1 else tensor.as_strided([tensor.numel()], [1]))
        if gap := -tensor.numel() % unit:
            if gap not in paddings:
                paddings[gap] = torch.empty(gap, dtype=dtype, device="cpu")
            parts.append(paddings[gap])
    sizes = [part.numel() for part in parts]
    block = torch.empty(sum(sizes), dtype=dtype, device="cpu", pin_memory=is_pinned)
    return torch.cat(parts, out=block), sizes, places


def _is_dense(tensor: torch.Tensor) -> bool:
    """Whether its values fill their memory in some order of the axes, such as channels-last."""
    if tensor.is_contiguous():
        return True
    return tensor.permute(sorted(range(tensor.ndim), key=tensor.stride)[::-1]).is_contiguous()
