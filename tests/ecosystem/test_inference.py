"""The usual ways of running a causal language model."""

import pytest
import torch
from accelerate.utils import send_to_device
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    StaticCache,
    TextGenerationPipeline,
    TextIteratorStreamer,
    pipeline,
)

from backbones import perturb_trainable, tiny_backbone
from helpers import VOCAB, pair_batch, prompt_batch, random_pairs, scrambled_model, trained_model
from search_transformer import SearchTransformerForCausalLM

CHAINS = str(trained_model("chains"))
PROMPTS = ["v3 v17 , v5 v8 , v9 v3 , v2 v5 , ? v9", "v1 v2 , v7 v4 , ? v7"]


@pytest.fixture(params=["from scratch", "converted"])
def model(request):
    if request.param == "from scratch":
        return scrambled_model()
    converted = SearchTransformerForCausalLM.from_backbone(tiny_backbone("qwen3"), hidden_size=16, max_nodes=4)
    return perturb_trainable(converted)


@pytest.fixture
def inputs():
    return {**prompt_batch([prompt for prompt, _ in random_pairs()]), "max_new_tokens": 4}


def test_the_pipeline_answers_text_and_chats_in_batches_and_takes_the_knobs():
    generator = pipeline("text-generation", CHAINS, do_sample=False, return_full_text=False)
    chat = [{"role": "user", "content": PROMPTS[0]}]

    assert [result[0]["generated_text"] for result in generator(PROMPTS, batch_size=2)] == ["v17", "v4"]
    assert generator(chat)[0]["generated_text"] == "v17"
    assert generator(PROMPTS[0], max_nodes=0)[0]["generated_text"] != "v17"


def test_the_pipeline_puts_one_space_between_a_prompt_and_its_answer():
    generator = pipeline("text-generation", CHAINS, do_sample=False)
    start, end = PROMPTS[0].split(" ? ")
    chat = [{"role": "user", "content": start}, {"role": "assistant", "content": f"? {end}"}]

    results = generator([PROMPTS[0], PROMPTS[1], PROMPTS[1] + " "], batch_size=3)

    assert [each[0]["generated_text"] for each in results] == [f"{PROMPTS[0]} v17", *[f"{PROMPTS[1]} v4"] * 2]
    assert generator(chat[:1])[0]["generated_text"][-1]["content"].startswith("v")
    assert generator(chat)[0]["generated_text"][-1]["content"] == f"? {end} v17"


def test_the_pipeline_of_another_model_is_as_it_was():
    tokenizer = AutoTokenizer.from_pretrained(CHAINS)
    model, options = tiny_backbone(vocab_size=len(tokenizer)), {"do_sample": False, "max_new_tokens": 2}

    ours = pipeline("text-generation", model, tokenizer=tokenizer)(PROMPTS[0], **options)

    assert ours == TextGenerationPipeline(model, tokenizer)(PROMPTS[0], **options)


def test_stop_strings_and_streamers():
    tokenizer = AutoTokenizer.from_pretrained(CHAINS)
    model = scrambled_model(vocab_size=len(tokenizer), prompt_end_token_id=None)
    inputs = {**tokenizer(PROMPTS[1], return_tensors="pt"), "max_new_tokens": 6}
    streamer = TextIteratorStreamer(tokenizer, skip_prompt=True)

    answer = model.generate(**inputs, streamer=streamer)[0, -6:].tolist()
    stopped = model.generate(**inputs, stop_strings=[tokenizer.decode(answer[2])], tokenizer=tokenizer)

    assert "".join(streamer) == tokenizer.decode(answer)
    assert stopped[0, inputs["input_ids"].shape[1] :].tolist() == answer[: answer.index(answer[2]) + 1]


@pytest.mark.parametrize(
    "mode", [{}, {"num_beams": 3, "num_return_sequences": 2}, {"do_sample": True, "num_return_sequences": 2}], ids=str
)
def test_a_static_cache_gives_what_no_cache_gives(model, inputs, mode):
    def generate(**options):
        torch.manual_seed(0)
        return model.generate(**inputs, **mode, **options)

    assert generate(cache_implementation="static").equal(generate(use_cache=False))


def test_a_users_static_cache_needs_no_room_for_nodes_and_says_when_it_is_full(model, inputs):
    columns = inputs["input_ids"].shape[1]
    cache = StaticCache(model.config, max_cache_len=columns + 3)

    for _ in range(2):
        assert model.generate(**inputs, cache=cache).equal(model.generate(**inputs))
        cache.reset()
    with pytest.raises(ValueError, match="larger `max_cache_len`"):
        model.generate(**{**inputs, "max_new_tokens": 5}, cache=cache)


def test_bfloat16_weights_and_autocast_stay_near_float32(model, inputs, tmp_path):
    model.save_pretrained(tmp_path)
    half = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16)
    batch = {**pair_batch(random_pairs()), "node_selection": "average", "utility_threshold": torch.inf, "max_nodes": 2}
    expected = model(**batch)

    with torch.autocast("cpu", torch.bfloat16):
        mixed = model(**batch)
    mixed.loss.backward()

    assert {weight.dtype for weight in half.parameters()} == {torch.bfloat16}
    for output in (half(**batch), mixed):
        assert output.logits.dtype == torch.bfloat16
        assert (output.logits - expected.logits).norm() < 0.05 * expected.logits.norm()
    assert half.generate(**inputs).shape[1] == inputs["input_ids"].shape[1] + 4


@pytest.mark.parametrize("offload", [False, True])
def test_device_maps_change_nothing_and_offloaded_weights_leave_again(model, inputs, offload, tmp_path):
    model.save_pretrained(tmp_path)
    limits = {"max_memory": {"cpu": 2 * model.num_parameters()}, "offload_folder": tmp_path / "disk"} if offload else {}

    mapped = AutoModelForCausalLM.from_pretrained(tmp_path, device_map="auto", **limits)

    offloaded = {name for name, weight in mapped.named_parameters() if weight.is_meta}
    assert any("searcher" in name for name in offloaded) == offload
    placed = inputs if offload else send_to_device(inputs, mapped.device)
    assert mapped.generate(**placed).cpu().equal(model.generate(**inputs))
    assert {name for name, weight in mapped.named_parameters() if weight.is_meta} == offloaded


def test_resized_embeddings_keep_the_old_logits_take_new_tokens_and_reload(model, tmp_path):
    ids, new = torch.tensor([[3, 4, 5]]), torch.tensor([[3, VOCAB + 2, 5]])
    before = model(ids).logits

    model.resize_token_embeddings(VOCAB + 3, mean_resizing=False)
    model.save_pretrained(tmp_path)

    torch.testing.assert_close(model(ids).logits[..., :VOCAB], before)
    reloaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(reloaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(reloaded(new).logits, model(new).logits)
