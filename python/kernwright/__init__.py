"""Checked, fast GEMM kernels for PyTorch tensors. PyTorch is imported by the first call, not by this package."""

from kernwright._gemm import gemm
from kernwright._library import Unsupported, version

__all__ = ["Unsupported", "gemm", "version"]
