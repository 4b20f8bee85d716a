"""`generate` on rp, and `rp.compare` over a generation."""

import functools
import gc
import weakref

import pytest
import torch

import rp_mlir as rp
from torch_models import language_model, same, tokens, transformer

LOGITS = {"output_logits": True, "return_dict_in_generate": True}


def tiny_t5():
    return transformer("T5ForConditionalGeneration", d_ff=64, d_kv=8, num_decoder_layers=1, decoder_start_token_id=0)


def test_every_way_to_generate_gives_eagers_tokens_in_few_compilations():
    model = language_model("Llama")
    jitted, prompts = rp.jit(model), tokens(2, 9)
    assert jitted.generate(prompts[:1], max_new_tokens=300, min_new_tokens=300).equal(
        model.generate(prompts[:1], max_new_tokens=300, min_new_tokens=300)
    )
    assert jitted.compilations == 2
    mask = (torch.arange(9) >= torch.tensor([[4], [0]])).long()
    for how in ({"attention_mask": mask}, {"num_beams": 3}, {"do_sample": True}, {"prompt_lookup_num_tokens": 2}):
        given = prompts if "attention_mask" in how else prompts[:1, :5]
        found = []
        for each in (jitted, model):
            torch.manual_seed(1)
            found.append(each.generate(given, max_new_tokens=12, **how))
        assert found[0].equal(found[1]), how


def test_a_change_of_the_model_is_seen_whenever_the_users_code_can_make_one(monkeypatch):
    from rp_mlir._torch.snapshot import Snapshot

    model, prompt = language_model("Llama"), tokens(1, 5)
    jitted, how = rp.jit(model, frozen=True, recipe="w8a8"), {"max_new_tokens": 6, "min_new_tokens": 6, **LOGITS}

    def are_zero(**more):
        return [not logits.any() for logits in jitted.generate(prompt, **how, **more).logits]

    def clear_at_seven(text, scores=None):
        if text.shape[1] == 7:
            head[:] = 0
        return scores

    head = model.lm_head.weight.detach().numpy()
    weights, checks, check = head.copy(), [], Snapshot.is_unchanged
    assert are_zero() == [False] * 6
    monkeypatch.setattr(Snapshot, "is_unchanged", lambda self: checks.append(self) or check(self))
    assert are_zero() == [False] * 6 and len(checks) == 2
    assert are_zero(logits_processor=[clear_at_seven]) == [False] * 3 + [True] * 3
    head[:] = weights
    assert are_zero() == [False] * 6

    prepare = type(model).prepare_inputs_for_generation

    @functools.wraps(prepare)
    def own(self, text, **keywords):
        clear_at_seven(text)
        return prepare(self, text, **keywords)

    monkeypatch.setattr(type(model), "prepare_inputs_for_generation", own)
    assert are_zero() == [False] * 2 + [True] * 4


@pytest.mark.parametrize("name", ["Llama", "GPT2", "T5"])
def test_later_steps_do_not_take_the_cache_apart(name, monkeypatch):
    from rp_mlir._torch.structures import Flattened

    model, prompts = tiny_t5() if name == "T5" else language_model(name), tokens(2, 5)
    jitted, counts, flatten = rp.jit(model), [], Flattened.__init__
    mask = (torch.arange(5) >= torch.tensor([[2], [0]])).long()

    def generate(each, count):
        counts.append(0)
        return each.generate(prompts, attention_mask=mask, min_new_tokens=count, max_new_tokens=count, **LOGITS)

    def counting(self, *arguments):
        counts[-1] += 1
        flatten(self, *arguments)

    generate(jitted, 8)
    monkeypatch.setattr(Flattened, "__init__", counting)
    short, long, eager = generate(jitted, 8), generate(jitted, 20), generate(model, 20)
    assert counts[1] == counts[2]
    same(torch.stack(long.logits[:8]), torch.stack(short.logits))
    torch.testing.assert_close(long.logits, eager.logits, atol=1e-4, rtol=1e-4)


CHANGES = {
    "replace": lambda model, cache: setattr(cache.layers[0], "values", cache.layers[0].values * 30),
    "write": lambda model, cache: cache.layers[0].values.mul_(30),
    "numpy": lambda model, cache: cache.layers[1].values.numpy().fill(3),
    "data": lambda model, cache: setattr(cache.layers[0].values, "data", cache.layers[0].values * 30),
    "set": lambda model, cache: cache.layers[0].keys.set_(cache.layers[0].keys * 30),
    "swap": lambda model, cache: cache.layers.reverse(),
    "setting": lambda model, cache: setattr(model.model.norm, "variance_epsilon", 1.0),
    "weight": lambda model, cache: model.lm_head.weight.mul_(2),
    "a weight's data": lambda model, cache: model.lm_head.weight.data.mul_(2),
    "part of a weight": lambda model, cache: model.lm_head.weight.detach()[:20].neg_(),
}


def generate_with_change(change, wrap):
    from transformers import DynamicCache

    model, cache = language_model("Llama"), DynamicCache()

    def interfere(text, scores):
        if text.shape[1] == 10:
            change(model, cache)
        return scores

    how = {"max_new_tokens": 10, "min_new_tokens": 10, "logits_processor": [interfere], **LOGITS}
    return torch.stack(wrap(model).generate(tokens(1, 5), cache=cache, **how).logits)


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_between_two_steps_is_seen(name):
    got, wanted = (generate_with_change(CHANGES[name], wrap) for wrap in (rp.jit, lambda model: model))
    torch.testing.assert_close(got, wanted, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    "view", [lambda w: w, lambda w: w.data, lambda w: w.detach()[:3].T], ids=["whole", "data", "part"]
)
def test_a_callback_may_not_compute_with_a_weight(view):
    with pytest.raises(rp.Error, match=r"generate computes with lm_head\.weight outside"):
        generate_with_change(lambda model, cache: view(model.lm_head.weight) * 2, rp.jit)


def test_a_change_of_a_cache_of_codes_is_seen_however_it_is_made():
    ways = [
        lambda _, cache: setattr(cache.layers[1], "values", torch.full_like(cache.layers[1].values, 3)),
        lambda _, cache: setattr(cache.layers[1].values, "data", torch.full_like(cache.layers[1].values, 3)),
        CHANGES["numpy"],
    ]
    wanted, *others = (generate_with_change(way, functools.partial(rp.jit, recipe={"kv": "f8E4M3FN"})) for way in ways)
    for got in others:
        same(got, wanted)


@pytest.mark.parametrize("recipe", [None, {"kv": "int8+scale=row"}])
def test_a_returned_cache_is_dense_and_ends_with_its_result(recipe):
    generate = functools.partial(rp.jit(language_model("Llama"), recipe=recipe).generate, tokens(1, 5), **LOGITS)
    generate(min_new_tokens=6, max_new_tokens=6)
    gc.disable()
    try:
        keys = generate(min_new_tokens=6, max_new_tokens=6).cache.layers[1].keys
        assert keys.is_contiguous() and keys.untyped_storage().nbytes() == keys.nbytes and keys._base is None
        keys = weakref.ref(keys)
        assert keys() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "how",
    [
        {"min_new_tokens": 3},
        {"min_length": 7, "repetition_penalty": 1.3},
        {"min_new_tokens": 4, "do_sample": True, "top_k": 5},
        {"min_new_tokens": 2, "suppress_tokens": [9], "renormalize_logits": True},
    ],
)
def test_scores_are_those_of_transformers_own_processors(how):
    jitted, found = rp.jit(language_model("Llama")), []
    how = how | {"max_new_tokens": 6, "eos_token_id": [3, 7, 10**6], "pad_token_id": 0, "output_scores": True}
    # With a processor of the user's, transformers applies them all itself.
    for own in ({}, {"logits_processor": [lambda text, scores: scores]}):
        torch.manual_seed(0)
        found.append(jitted.generate(tokens(2, 5), **how, **own, **LOGITS))
    assert found[0].scores[0][:, [3, 7]].isneginf().all() and torch.stack(found[0].logits).isfinite().all()
    same(torch.stack(found[0].scores), torch.stack(found[1].scores))
    assert found[0].sequences.equal(found[1].sequences)


def test_a_cache_that_was_returned_is_not_changed_by_going_on():
    jitted = rp.jit(language_model("Llama"), recipe="w8a8")
    first = jitted.generate(tokens(1, 5), max_new_tokens=4, min_new_tokens=4, **LOGITS)
    keys = first.past_key_values.layers[0].keys
    before = keys.clone()
    more = jitted.generate(first.sequences, past_key_values=first.past_key_values, max_new_tokens=4, **LOGITS)
    same(keys, before)
    same(torch.stack(more.logits, 1), jitted(more.sequences).logits[:, 8:-1])


@pytest.mark.parametrize(
    ("name", "format", "token_bytes"),
    [
        ("Llama", "f8E4M3FN", 16),
        ("Llama", "f8E4M3FN+amax=8", 16),
        ("GPT2", "int8+scale=row", 16 + 4),
        ("GPT2", "f8E4M3FN", 16),
        ("Llama", "uint4+scale=8+zero_point", 8 + 2 * 4 + 2),
    ],
)
def test_a_rounded_cache_is_held_as_codes(name, format, token_bytes):
    from rp_mlir._torch import cache_codes

    jitted, held = rp.jit(language_model(name, eos_token_id=None, pad_token_id=None), recipe={"kv": format}), []
    earlier = {id(x): x for x, _ in cache_codes._codes.of_this_thread()}

    def watch(text, scores):
        parts = (codes.parts for x, codes in cache_codes._codes.of_this_thread() if id(x) not in earlier)
        held.append({sum(x[0, 0, 0].nbytes for x in each) for each in parts})
        return scores

    first = jitted.generate(tokens(2, 5), max_new_tokens=6, logits_processor=[watch], **LOGITS)
    assert held[-1] == {token_bytes} and jitted.compilations == 2
    assert first.past_key_values.layers[0].keys.isfinite().all()
    more = jitted.generate(first.sequences, past_key_values=first.past_key_values, max_new_tokens=3, **LOGITS)
    same(torch.stack(first.logits + more.logits, 1), jitted(more.sequences).logits[:, 4:-1])
    for how in ({"num_beams": 3}, {"prompt_lookup_num_tokens": 2}):
        generate = functools.partial(jitted.generate, tokens(1, 5).repeat(1, 2), max_new_tokens=6)
        assert generate(**how).equal(generate(use_cache=False, num_beams=how.get("num_beams", 1)))


def test_a_state_that_changes_in_place_needs_no_program_for_each_token():
    model = language_model("Lfm2", layer_types=["conv", "full_attention"])
    jitted, greedy = rp.jit(model), {"max_new_tokens": 20, "min_new_tokens": 20}
    assert jitted.generate(tokens(1, 5), **greedy).equal(model.generate(tokens(1, 5), **greedy))
    assert jitted.compilations <= 3


def test_a_sliding_window_keeps_the_bits_of_a_prompt():
    model = language_model("Mistral", sliding_window=8)
    jitted = rp.jit(model, recipe="w8a8")
    found = jitted.generate(tokens(1, 3), max_new_tokens=280, min_new_tokens=280, **LOGITS)
    assert jitted.compilations == 2
    same(torch.stack(found.logits, 1), jitted(found.sequences).logits[:, 2:-1])


def test_an_encoder_is_rounded_too():
    model = tiny_t5()
    wanted = model.generate(tokens(1, 6), max_new_tokens=3, min_new_tokens=3, **LOGITS)
    jitted = rp.jit(model, recipe={"weights & in:encoder": "int4+scale=row"})
    found = jitted.generate(tokens(1, 6), max_new_tokens=3, min_new_tokens=3, **LOGITS)
    whole = jitted(tokens(1, 6), decoder_input_ids=found.sequences[:, :-1]).logits
    torch.testing.assert_close(torch.stack(found.logits, 1), whole)
    assert not torch.allclose(found.logits[0], wanted.logits[0], atol=1e-3)


class Tokenizer:
    def __call__(self, text, return_tensors):
        return {"input_ids": torch.tensor([[3 + ord(letter) % 40 for letter in text]])}

    def decode(self, numbers):
        return "".join(f"<t{number}>" for number in numbers)


def test_compare_gives_kl_by_position_and_departures():
    model = language_model("Llama", eos_token_id=None)
    narrow = rp.jit(model, recipe={"weights": "int3+scale=row"})
    padded = {"input_ids": tokens(2, 6), "attention_mask": (torch.arange(6) >= torch.tensor([[2], [0]])).long()}
    report = rp.compare(
        model, {"narrow": narrow, "same": model}, batches=[padded, "hi"], max_new_tokens=10, tokenizer=Tokenizer()
    )
    divergences = []
    prompts = tokens(2, 6)[:1, 2:], tokens(2, 6)[1:], Tokenizer()("hi", "pt")["input_ids"]
    for prompt, generation in zip(prompts, report.data["generations"], strict=True):
        text, own = (each.generate(prompt, max_new_tokens=10)[:, prompt.shape[1] :] for each in (model, narrow))
        whole = torch.cat([prompt, text], 1)
        p, q = (each(whole).logits[0, -11:-1].double().log_softmax(-1) for each in (model, narrow))
        divergences.append((p.exp() * (p - q)).sum(-1))
        first, second = generation["candidates"]
        assert first["departure"] == next(iter((text != own)[0].nonzero()[:, 0].tolist()), None)
        assert [generation["text"], first["text"]] == [Tokenizer().decode(x[0].tolist()) for x in (text, own)]
        assert second == {"name": "same", "departure": None, "text": generation["text"]}
    result, unchanged = report.data["results"]
    assert result["by_position"]["kl"] == pytest.approx(torch.stack(divergences).mean(0).tolist(), rel=1e-3)
    assert result["metric"] == pytest.approx(torch.stack(divergences).mean().item(), rel=1e-3)
    assert unchanged["metric"] == 0
    assert "KL at each position" in report.html and "<mark>" in report.html
    assert "&lt;t" in report.html and "<t3" not in report.html
    assert "3 of 3" in report.text


def test_compare_applies_no_penalty_from_a_configuration():
    model, penalized = (language_model("Llama", eos_token_id=None) for _ in range(2))
    penalized.generation_config.update(repetition_penalty=5.0, no_repeat_ngram_size=1)
    plain, other = (each.generate(tokens(1, 6), max_new_tokens=20)[0, 6:].tolist() for each in (model, penalized))
    assert plain != other
    (found,) = rp.compare(penalized, {"plain": model}, batches=[tokens(1, 6)], max_new_tokens=20).data["generations"]
    assert list(map(int, found["text"].split())) == plain and found["candidates"][0]["departure"] is None


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"batches": ["text"], "tokenizer": "gpt2"}, "tokenizer must be a tokenizer"),
        ({"batches": [{"input_ids": tokens(1, 3), "attention_mask": [1]}]}, "attention_mask must be a tensor"),
        ({"batches": ["text"]}, "needs the keyword tokenizer"),
        ({"batches": [torch.zeros(1, 3)]}, "a prompt must be text, or a tensor of tokens"),
        ({"batches": [tokens(1, 0)]}, "prompt 0 has no tokens"),
        ({"batches": [tokens(3)], "resume": {}}, "resume cannot be combined with max_new_tokens"),
        ({"batches": [tokens(3)], "max_new_tokens": 0}, "must be a positive integer"),
        ({}, "give either batches of prompts or one such batch"),
    ],
)
def test_compare_refuses(keywords, message):
    with pytest.raises(rp.Error, match=message):
        rp.compare(language_model("Llama"), {}, recipes=["w8a8"], **{"max_new_tokens": 2} | keywords)
