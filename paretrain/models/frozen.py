"""Faster linear layers for a model that only samples, on CPUs in fp32."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

MIN_PACKED = 2**16
"""Below this many weights, a call to oneDNN costs more than it saves."""


def freeze_linear_layers(module: Any) -> None:
    """Point each linear layer at a copy of its weights with the adapter folded in, packed for few rows at a time.

    Call it again after the weights change. The parameters are never written, so they cannot drift. In bf16 nothing
    is folded, because a small adapter would be rounded away.
    """
    layer = getattr(module, "base_layer", module)
    if type(layer) is not nn.Linear:  # a subclass, such as a router of experts, does more than multiply
        for child in module.children():
            freeze_linear_layers(child)
    elif layer.weight.is_cpu and layer.weight.dtype == torch.float32:
        weight = layer.weight if layer is module else layer.weight + module.get_delta_weight("default")
        if weight.numel() >= MIN_PACKED and torch.backends.mkldnn.is_available():
            module.forward = partial(_packed, torch.ops.mkldnn._reorder_linear_weight(weight, 64), layer.bias)
        else:
            module.forward = partial(nn.functional.linear, weight=weight, bias=layer.bias)


def _packed(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs
