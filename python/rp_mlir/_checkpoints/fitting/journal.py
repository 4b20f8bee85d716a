"""The folder from which a fit resumes. It has a file for each weight that has been fitted."""

import json
from collections.abc import Sequence
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from ..._native import Error, write_file

_VERSION, _INDEX = 1, "fit.json"
_PARTS = "codes", "scales", "zero_points"


class Journal:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        is_own = (self._folder / _INDEX).is_file() or (self._folder.is_dir() and not any(self._folder.iterdir()))
        if self._folder.exists() and not is_own:
            raise Error(f"resume must be a new folder, or that of an earlier fit, but {folder} is neither")

    def open(self, digest: str) -> None:
        """Refuses the folder of a fit whose digest differs."""
        index, own = self._folder / _INDEX, {"version": _VERSION, "digest": digest}
        if not index.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            write_file(str(index), json.dumps(own).encode())
        try:
            found = json.loads(index.read_bytes())
        except ValueError as error:
            raise Error(f"{index} is damaged: {error}") from error
        if found != own:
            raise Error(
                f"{self._folder} holds a fit with another model, other batches, or another recipe or method; "
                "remove it, or name another folder"
            )

    def _file_of(self, number: int) -> Path:
        return self._folder / f"weight-{number}.safetensors"

    def write(self, number: int, arrays: Sequence[torch.Tensor], amax: float) -> None:
        tensors = dict(zip(_PARTS, arrays, strict=False)) | {"amax": torch.tensor(amax)}
        write_file(str(self._file_of(number)), safetensors.torch.save(tensors))

    def read(self, number: int) -> tuple[list[torch.Tensor], float] | None:
        if not (file := self._file_of(number)).exists():
            return None
        try:
            tensors = safetensors.torch.load(file.read_bytes())
        except safetensors.SafetensorError as error:
            raise Error(f"{file} is damaged; remove it, and that layer will be fitted again: {error}") from error
        return [tensors[part] for part in _PARTS if part in tensors], float(tensors["amax"])
