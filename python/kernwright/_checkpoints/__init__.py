"""Reads quantised checkpoints: what their configs describe, and the tensors of their layers."""
