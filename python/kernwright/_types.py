"""PyTorch's types, by their printed names, and what a problem line calls them."""

from __future__ import annotations

from kernwright._library import Unsupported

F32 = "torch.float32"
FP4 = ("torch.uint8", "torch.float4_e2m1fn_x2")
E8M0 = ("torch.uint8", "torch.float8_e8m0fnu")
SIXTEEN_BIT = ("torch.bfloat16", "torch.float16")
FP8 = {
    "torch.float8_e4m3fn": "e4m3",
    "torch.float8_e5m2": "e5m2",
    "torch.float8_e4m3fnuz": "e4m3fnuz",
    "torch.float8_e5m2fnuz": "e5m2fnuz",
}
MXFP8 = {"torch.float8_e4m3fn": "mxfp8", "torch.float8_e5m2": "mxfp8_e5m2"}
EIGHT_BIT = (*FP8, "torch.int8")
_NAMES = FP8 | {"torch.bfloat16": "bf16", "torch.float16": "f16", F32: "f32", "torch.int8": "i8", "torch.int32": "i32"}


def type_name(name: str, dtype: str) -> str:
    if dtype not in _NAMES:
        others = ", or quantise it with kernwright.quantise" if name in ("a", "w") else ""
        raise Unsupported(
            f"{name} is {dtype}, and there are no kernels for that type. Use bfloat16, float16 or float32{others}."
        )
    return _NAMES[dtype]


def format_name(name: str, dtype: str, scale_dtype: str | None) -> str:
    """Of A or W, unless it is packed int4 or NVFP4."""
    if dtype in FP4:
        return "mxfp4"
    return MXFP8[dtype] if dtype in MXFP8 and scale_dtype in E8M0 else type_name(name, dtype)


def bytes_in_unit(dtype: str) -> int:
    """The size of one element of the tensor that holds A or W."""
    return 4 if dtype == F32 else 2 if dtype in SIXTEEN_BIT else 1


def elements_in_unit(dtype: str) -> int:
    """How many elements of A or W one element of the tensor holds."""
    return 2 if dtype in FP4 else 1
