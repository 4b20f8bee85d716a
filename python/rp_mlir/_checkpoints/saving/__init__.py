"""Writes a quantized module as a compressed-tensors checkpoint."""
