"""Saves tiny random transformers models with their tokenizers, and runs the command `rp` on them in this process."""

import json
import random
from typing import NamedTuple

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from rp_mlir._command import main

SPECIALS = ["<pad>", "<s>", "</s>", "<unk>", "<mask>"]
VOCABULARY = [*SPECIALS, "\n", *(f"w{number}" for number in range(26))]
BOS, EOS = 1, 2
SIZES = {"vocab_size": len(VOCABULARY), "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "max_position_embeddings": 32, "initializer_range": 0.2}


def token_ids(count):
    return random.Random(0).choices(range(len(SPECIALS), len(VOCABULARY)), k=count)


def text_of(ids):
    return " ".join(VOCABULARY[each] for each in ids)


def tokenizer(template="$A"):
    """Each word and each line end is a token. Anything else, such as a BOM or a CR, gives `<unk>`."""
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(VOCABULARY)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Split(" ", "removed")
    words.post_processor = processors.TemplateProcessing(template, special_tokens=[("<s>", BOS), ("</s>", EOS)])
    names = dict(zip(["pad_token", "bos_token", "eos_token", "unk_token", "mask_token"], SPECIALS, strict=True))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, **names)


def build(architecture, **settings):
    torch.manual_seed(0)
    model_class = getattr(transformers, architecture)
    return model_class(model_class.config_class(**SIZES | settings)).eval()


def save(model, folder, template="$A"):
    model.save_pretrained(folder)
    tokenizer(template).save_pretrained(folder)
    return folder


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def data(self):
        return json.loads(self.out)


def run(capfd, *arguments):
    capfd.readouterr()
    try:
        status = main(list(map(str, arguments)))
    except SystemExit as stop:
        status = stop.code
    return Run(status, *capfd.readouterr())
