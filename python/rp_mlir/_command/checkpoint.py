"""Loads a Hugging Face checkpoint, and refuses one that transformers would turn into a different model."""

import contextlib
import functools
import os
import sys
from typing import Any

import torch
import transformers
from huggingface_hub.utils.tqdm import enable_progress_bars
from transformers.models.auto import modeling_auto

from .. import _frontends
from .._core.checkpoints import QUANTIZATION_FILES, QUANTIZATION_KEYS
from .._load import load
from .._native import Error
from .flags import DEFAULT_CONTEXT, DTYPES, is_gguf
from .messages import failing_as, some
from .tasks import CAUSAL, TASKS, Task
from .tokenizers import check_same_tokens, load_tokenizer

_MODEL_CLASSES = {
    "AutoModel": modeling_auto.MODEL_MAPPING_NAMES,
    "AutoModelForCausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForImageTextToText": modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    "AutoModelForMaskedLM": modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "AutoModelForQuestionAnswering": modeling_auto.MODEL_FOR_QUESTION_ANSWERING_MAPPING_NAMES,
    "AutoModelForSeq2SeqLM": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForSequenceClassification": modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
    "AutoModelForTextEncoding": modeling_auto.MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES,
    "AutoModelForTokenClassification": modeling_auto.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES,
}


def _set_outputs(config: Any, keeps_cache: bool) -> None:
    for part in (config, config.get_text_config()):
        part.return_dict = True
        if not keeps_cache:
            part.use_cache = False


class Checkpoint:
    """A checkpoint's config and task. These are small, so most mistakes show before `load` reads weights.

    The model runs without a cache, unless it `will_be_saved`, since its config is then saved too.
    """

    def __init__(self, name: str, task: str | None, trusts_code: bool, will_be_saved: bool = False) -> None:
        self.name, self._trusts_code = name, trusts_code
        # Only a download gets a progress bar, and only in a terminal.
        transformers.logging.disable_progress_bar()
        if sys.stderr.isatty():
            enable_progress_bars()
        self.config = _frontends.gguf_reader().read_config(name) if is_gguf(name) else self._read_config()
        _set_outputs(self.config, keeps_cache=will_be_saved)
        self.is_quantized = is_gguf(name) or self._has_quantization_config()
        self.task, self._auto_class = self._find_class(task)

    @functools.cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self.name, self._trusts_code)

    def _loading(self, part: str) -> contextlib.AbstractContextManager[None]:
        return failing_as(f"cannot load {part} of {self.name}")

    def _refuse_code(self) -> Error:
        return Error(f"{self.name} needs Python code of its own. If you have read it, pass --trust-remote-code")

    def _read_config(self) -> Any:
        unknown = f"there is no folder {self.name}, and no model of that name could be read from the Hugging Face hub"
        with self._loading("the config") if os.path.isdir(self.name) else failing_as(unknown):
            saved, _ = transformers.PreTrainedConfig.get_config_dict(self.name)
        if not saved:
            raise Error(f"{self.name} has no config.json, so it is not a transformers model")
        if "auto_map" in saved and saved.get("model_type") not in transformers.CONFIG_MAPPING and not self._trusts_code:
            raise self._refuse_code()
        with self._loading("the config"):
            return transformers.AutoConfig.from_pretrained(self.name, trust_remote_code=self._trusts_code)

    def _has_quantization_config(self) -> bool:
        parts = self.config, self.config.get_text_config()
        if any(getattr(part, key, None) for part in parts for key in QUANTIZATION_KEYS):
            return True
        with self._loading("the config"):
            return any(transformers.utils.has_file(self.name, file) for file in QUANTIZATION_FILES)

    def _classes_of(self, auto_class: str) -> list[str]:
        """Returns the names of the classes that this auto class may load the checkpoint as."""
        if self._trusts_code and (own := getattr(self.config, "auto_map", {}).get(auto_class)):
            return [own.rpartition(".")[2]]
        names = _MODEL_CLASSES[auto_class].get(self.config.model_type, ())
        return [names] if isinstance(names, str) else list(names)

    def _find_class(self, given: str | None) -> tuple[Task, Any]:
        """Without a given task, this finds the one whose class the checkpoint was saved from."""
        saved_from = self.config.architectures or []
        for task in [TASKS[given]] if given else TASKS.values():
            for auto_class in task.auto_classes:
                for name in self._classes_of(auto_class):
                    if not given and name not in saved_from:
                        continue
                    input_name = getattr(getattr(transformers, name, None), "main_input_name", "input_ids")
                    if input_name == "input_ids" and not (task is CAUSAL and self.config.is_encoder_decoder):
                        return task, getattr(transformers, auto_class)
        if getattr(self.config, "auto_map", None) and not self._trusts_code:
            raise self._refuse_code()
        if given:
            raise Error(f"transformers cannot load {self.name}, a {self.config.model_type} model, for {given}")
        if saved_from:
            found = f"is a {saved_from[0]}, which is not a kind of text model that rp knows"
        else:
            found = "has no architectures in its config, so its kind is unknown"
        raise Error(
            f"{self.name} {found}. If it reads text alone, give one of these as --task: {', '.join(TASKS)}. "
            "For any other model, call rp.sweep or rp.explain from Python"
        )

    def context_for(self, given: int | None) -> int:
        """Returns the length of a window."""
        limit = self._check_context(given)
        return given or min(x for x in (DEFAULT_CONTEXT, limit, int(self.tokenizer.model_max_length)) if x > 0)

    def _check_context(self, given: int | None) -> int:
        """Returns the most tokens that the model takes, or 0."""
        limit = getattr(self.config.get_text_config(), "max_position_embeddings", None) or 0
        if given and 0 < limit < given:
            raise Error(f"--context is {given}, but {self.name} takes at most {limit} tokens")
        return limit

    def check_comparable(self, reference: "Checkpoint", windows: list[list[int]]) -> None:
        """Refuses this checkpoint if the reference's windows would not mean the same to it."""
        if self.task is not reference.task:
            raise Error(f"{self.name} is {self.task.description}, but {reference.name} is {reference.task.description}")
        self._check_context(max(map(len, windows)))
        check_same_tokens(self.name, reference.name, reference.tokenizer, windows, self._trusts_code)

    def check_tokens(self, windows: list[list[int]]) -> None:
        size, largest = getattr(self.config.get_text_config(), "vocab_size", None), max(map(max, windows))
        if size and largest >= size:
            raise Error(
                f"the tokenizer of {self.name} gives the token {largest}, but the model has only {size} tokens; "
                "save the model's own tokenizer with it"
            )

    def load(self, dtype: str, casts_all: bool = False) -> Any:
        """Returns the model as `from_pretrained` or `rp.load` gives it.  `dtype` is one of `DTYPES`, or "auto".

        With `casts_all`, the weights and buffers that `from_pretrained` keeps in f32 get that type too.
        """
        model = self._load_quantized(dtype) if self.is_quantized else self._load_plain(dtype, casts_all)
        # Reports take their title from this.
        model.__name__ = self.name
        return model.eval().requires_grad_(False)

    def _load_quantized(self, dtype: str) -> Any:
        # llama.cpp computes in f32, and a GGUF file names no other type.
        own = None if is_gguf(self.name) else self.config.dtype
        model = load(self.name, own if dtype == "auto" else getattr(torch, DTYPES[dtype]))
        _set_outputs(model.config, keeps_cache=False)
        return model

    def _load_plain(self, dtype: str, casts_all: bool) -> Any:
        with self._loading("the weights"):
            model, found = self._auto_class.from_pretrained(
                self.name,
                config=self.config,
                dtype=DTYPES.get(dtype, dtype),
                trust_remote_code=self._trusts_code,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        self._check_weights(model, found)
        if casts_all:
            model.to(getattr(torch, DTYPES[dtype]))
        for weight in model.parameters():
            # A weight that is mapped from a file can be misaligned, and a study would then copy it for each batch.
            if weight.data_ptr() % weight.itemsize:
                weight.data = weight.data.clone()
        return model

    def _check_weights(self, model: Any, found: dict[str, Any]) -> None:
        # A checkpoint may hold whole layers that the model lacks, such as another task's head. But a further tensor
        # beside a layer's weight, such as a scale, is a part of that layer.
        layers = {name.removesuffix(".weight") for name in model.state_dict() if name.endswith(".weight")}
        if extra := [name for name in found["unexpected_keys"] if name.rpartition(".")[0] in layers]:
            raise Error(
                f"{self.name} holds {some(extra)}, which {type(model).__name__} would ignore. "
                "If the checkpoint is quantized, its config needs a quantization_config"
            )
        if found["mismatched_keys"]:
            name, saved, wanted = min(found["mismatched_keys"])
            raise Error(f"in {self.name}, {name} has the shape {list(saved)}, but the config says {list(wanted)}")
        if missing := list(found["missing_keys"]):
            raise Error(
                f"{self.name} lacks {some(missing)}, which {type(model).__name__} needs and would fill at random"
            )
