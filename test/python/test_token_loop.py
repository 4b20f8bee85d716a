"""rp's loop for the later tokens of `generate` gives what transformers' loop does on the same programs."""

import functools

import pytest
import torch

import rp_mlir as rp
from torch_models import language_model, same, tokens

EVERYTHING = {"output_logits": True, "output_scores": True, "return_dict_in_generate": True}
PADDED = {"attention_mask": (torch.arange(5) >= torch.tensor([[0], [3], [1]])).long()}


@functools.cache
def jitted(name="Llama", dtype=torch.float32, kv=None, **settings):
    return rp.jit(language_model(name, **settings).to(dtype), recipe=kv and {"kv": kv})


@pytest.fixture
def both_loops(monkeypatch):
    """Returns a function that compares the loops. It gives the result, and how many tokens rp's loop wrote."""
    from transformers import GenerationMixin

    steps, prepare = [], GenerationMixin.prepare_inputs_for_generation

    @functools.wraps(prepare)
    def counting(*arguments, **keywords):
        steps.append(None)
        return prepare(*arguments, **keywords)

    monkeypatch.setattr(GenerationMixin, "prepare_inputs_for_generation", counting)

    def compare(model, make_keywords=dict, **how):
        found, states, counts = [], [], []
        # With a processor of the user's, transformers takes every step.
        for own in ({"logits_processor": [lambda text, scores: scores]}, {}):
            keywords = {"input_ids": tokens(3, 5), "max_new_tokens": 12, **EVERYTHING} | how | make_keywords() | own
            steps.clear()
            torch.manual_seed(0)
            found.append(model.generate(**keywords))
            states.append(torch.get_rng_state())
            counts.append(len(steps))
        theirs, ours = found
        assert states[0].equal(states[1]) and type(ours) is type(theirs)
        if torch.is_tensor(ours):
            same(ours, theirs)
        else:
            assert list(ours) == list(theirs)
            same(ours.sequences, theirs.sequences)
            for name in {"scores", "logits"} & set(ours):
                same(torch.stack(ours[name]), torch.stack(theirs[name]))
            for our, their in zip(ours.cache.layers, theirs.cache.layers, strict=True):
                same(torch.stack([our.keys, our.values]), torch.stack([their.keys, their.values]))
        return ours, counts[0] - counts[1]

    return compare


@pytest.mark.parametrize(
    "how",
    [
        {},
        PADDED,
        {"attention_mask": PADDED["attention_mask"].bool(), "return_dict_in_generate": False},
        {"position_ids": torch.arange(0, 30, 2).view(3, 5), "output_scores": False},
        {"do_sample": True, "temperature": 0.7, "top_p": 0.9, "num_return_sequences": 2, "output_logits": False},
        {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "forced_eos_token_id": 4, "bad_words_ids": [[7, 8]]},
        {"prefill_chunk_size": 2},
        {"input_ids": None, "inputs_embeds": torch.linspace(-1, 1, 3 * 5 * 64).view(3, 5, 64)},
        # The cache outgrows its first room.
        {**PADDED, "max_new_tokens": 280},
    ],
    ids=lambda how: "-".join(how),
)
def test_settings(both_loops, how):
    _, written = both_loops(jitted(), eos_token_id=None, **how)
    assert written >= how.get("max_new_tokens", 12) - 3


@pytest.mark.parametrize(
    "model",
    [
        {"name": "GPT2", "dtype": torch.bfloat16},
        {"name": "Mistral", "sliding_window": 9},
        {"kv": "uint4+scale=8+zero_point"},
    ],
    ids=str,
)
def test_models(both_loops, model):
    assert both_loops(jitted(**model), eos_token_id=None, **PADDED)[1] >= 9


def test_each_text_ends_at_its_own_token(both_loops):
    free, lengths = both_loops(jitted(), eos_token_id=None)[0].sequences[:, 5:].tolist(), set()
    for places in ([0, 0, 0], [1, 1, 1], [0, 1, 2], [0, 7, 3], [9, 1, 5]):
        ends = [text[place] for text, place in zip(free, places, strict=True)]
        for padding in (None, 49):
            lengths.add(both_loops(jitted(), eos_token_id=ends, pad_token_id=padding, **PADDED)[0].sequences.shape[1])
            lengths.add(both_loops(jitted(), eos_token_id=ends, pad_token_id=padding)[0].sequences.shape[1])
    assert len(lengths) > 3


@pytest.mark.parametrize("more", [0, 2])
def test_going_on_from_a_cache(both_loops, more):
    def start():
        first = jitted().generate(tokens(3, 5), max_new_tokens=5, eos_token_id=None, **EVERYTHING)
        return {"input_ids": torch.cat([first.sequences, tokens(3, more)], 1), "cache": first.cache}

    assert both_loops(jitted(), start, eos_token_id=None)[1] >= 9


@pytest.mark.parametrize("how", [{"max_time": 1e6}, {"guidance_scale": 1.5}], ids=str)
def test_transformers_keeps_what_the_loop_lacks(both_loops, how):
    assert both_loops(jitted(), input_ids=tokens(1, 5), eos_token_id=None, max_new_tokens=5, **how)[1] == 0


def test_a_failed_step_leaves_the_cache_of_the_steps_before_it():
    from transformers import DynamicCache

    model, cache = jitted("GPT2", n_positions=12), DynamicCache()
    with pytest.raises(IndexError):
        model.generate(tokens(1, 5), cache=cache, eos_token_id=None, max_new_tokens=20)
    whole = model.generate(tokens(1, 5), eos_token_id=None, max_new_tokens=8, **EVERYTHING).cache
    same(cache.layers[1].values, whole.layers[1].values)
