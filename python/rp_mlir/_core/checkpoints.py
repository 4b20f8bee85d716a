"""Where a Hugging Face checkpoint says that it is quantized, and where one can be written."""

import os
from pathlib import Path

from .._native import Error

QUANTIZATION_KEYS = ("quantization_config", "compression_config")
# Where older checkpoints have their quantization config, and the method that each file implies.
QUANTIZATION_FILES = {"hf_quant_config.json": "modelopt", "quantize_config.json": "gptq", "quant_config.json": "awq"}


def check_output_folder(folder: str) -> None:
    path = Path(folder).resolve()
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise Error(f"{folder} exists and is not an empty folder; remove it, or name another")
    parent = next(each for each in path.parents if each.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK | os.X_OK)):
        raise Error(f"cannot write {folder}: {parent} is not a folder that can be written to")
