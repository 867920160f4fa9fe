"""Which floating-point type a device computes in."""

import torch

from cgsa.errors import check_choice

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    check_choice("MODEL.PRECISION", precision, ["auto", *DTYPES])
    if precision != "auto":
        return DTYPES[precision]
    if device.type == "cuda":
        has_bf16 = torch.cuda.get_device_capability(device)[0] >= 8
        return torch.bfloat16 if has_bf16 else torch.float16
    # Without these instructions bf16 is emulated, and slower than fp32.
    has_bf16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bf16 else torch.float32


def autocast(precision: str, device: torch.device) -> torch.autocast:
    dtype = compute_dtype(precision, device)
    if dtype == torch.float32:
        return full_precision(device)
    return torch.autocast(device.type, dtype)


def full_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, enabled=False)
