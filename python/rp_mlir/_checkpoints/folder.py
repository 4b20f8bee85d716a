"""The files of a checkpoint, in a folder or on the Hugging Face hub. Only JSON and safetensors are read."""

import contextlib
import json
import os
import pathlib
from collections.abc import Iterator, Mapping
from typing import Any

import safetensors
import torch

from .._native import Error
from .private import download

_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"


class Folder:
    def __init__(self, source: str) -> None:
        self.source, self._is_local = source, os.path.isdir(source)
        if os.path.isfile(source):
            raise Error(f"{source} is a file; give the folder that holds it and its config.json, or a .gguf file")

    def find(self, name: str) -> str | None:
        """Returns the path of a file, after any download, or None if the checkpoint lacks it."""
        if self._is_local:
            return path if os.path.isfile(path := os.path.join(self.source, name)) else None
        try:
            return download(self.source, name)
        except (OSError, ValueError) as error:
            raise Error(
                f"there is no folder {self.source}, and its {name} could not be read from the Hugging Face hub: {error}"
            ) from error

    def read_json(self, name: str) -> dict[str, Any] | None:
        if not (path := self.find(name)):
            return None
        try:
            contents = json.loads(pathlib.Path(path).read_bytes())
        except (OSError, ValueError) as error:
            raise Error(f"cannot read {path}: {error}") from error
        if not isinstance(contents, dict):
            raise Error(f"{path} must hold a JSON object")
        return contents

    def _shards(self) -> dict[str, list[str]]:
        """Returns the path of each file of weights, and the tensors that the index expects there."""
        if path := self.find(_WHOLE):
            return {path: []}
        if (index := self.read_json(_INDEX)) is None:
            lacks = f"neither {_WHOLE} nor {_INDEX}, the list of its shards"
            raise Error(f"{self.source} has {lacks}. rp reads no pickled weights, such as .bin")
        if not isinstance(places := index.get("weight_map"), dict):
            raise Error(f"{_INDEX} of {self.source} has no weight_map")
        shards: dict[str, list[str]] = {}
        for tensor, name in places.items():
            if not isinstance(name, str) or os.path.isabs(name) or ".." in pathlib.PurePath(name).parts:
                raise Error(f"{_INDEX} of {self.source} puts {tensor} in {name!r}, which is outside the checkpoint")
            shards.setdefault(name, []).append(tensor)
        paths = {}
        for name, tensors in shards.items():
            if not (path := self.find(name)):
                raise Error(f"{self.source} lacks the shard {name}, which holds {tensors[0]}")
            paths[path] = tensors
        return paths

    @contextlib.contextmanager
    def tensors(self) -> Iterator["Tensors"]:
        with contextlib.ExitStack() as stack:
            files: dict[str, tuple[str, Any]] = {}
            for path, expected in self._shards().items():
                try:
                    # The pages of a mapped file would count as memory beside the converted tensors.
                    file = stack.enter_context(safetensors.safe_open(path, "pt", backend="pread"))
                except (OSError, safetensors.SafetensorError) as error:
                    raise Error(f"cannot read {path}: {_why_incomplete(path) or error}") from error
                if missing := set(expected) - set(names := file.keys()):
                    raise Error(f"{path} lacks {min(missing)}, which {_INDEX} puts there")
                files = dict.fromkeys(names, (path, file)) | files | dict.fromkeys(expected, (path, file))
            yield Tensors(files)


def _why_incomplete(path: str) -> str | None:
    """Recognizes an incomplete download, which the safetensors package does not."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError), open(path, "rb") as file:
        if file.peek().startswith(b"version https://git-lfs"):
            return "it is a Git LFS pointer; run `git lfs pull` to get the weights"
        size, start = os.path.getsize(path), 8 + int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(start - 8)) if start <= size else {}
        ends = ((start + x["data_offsets"][1], name) for name, x in header.items() if name != "__metadata__")
        return f"the file is truncated: it ends within {min(cut for cut in ends if cut[0] > size)[1]}"
    return None


class Tensors(Mapping[str, torch.Tensor]):
    """Reads each tensor when it is asked for."""

    def __init__(self, files: Mapping[str, tuple[str, Any]]) -> None:
        self._files = files

    def __getitem__(self, name: str) -> torch.Tensor:
        path, file = self._files[name]
        try:
            return file.get_tensor(name)
        except (OSError, safetensors.SafetensorError) as error:
            raise Error(f"cannot read {name} from {path}: {error}") from error

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def holds_codes(self, name: str) -> bool:
        """Whether the tensor's elements are single bytes."""
        return str(self._files[name][1].get_slice(name).get_dtype()).startswith(("I8", "U8", "F8"))
