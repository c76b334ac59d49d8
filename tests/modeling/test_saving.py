import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

from backbones import tiny_backbone
from helpers import pair_batch, random_pairs, scrambled_model, tiny_config
from search_transformer import SearchTransformerConfig, SearchTransformerForCausalLM, SearchTransformerModel

IDS = torch.tensor([[3, 4, 5, 6]])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"block_type": "bert", "expansion_attention": "full"},
        {
            "block_type": "gpt2",
            "tie_word_embeddings": True,
            "expansion_config": {"model_type": "llama", "hidden_size": 8},
        },
    ],
    ids=["default", "bert", "tied_and_mixed"],
)
def test_the_auto_classes_load_what_was_saved(tmp_path, settings):
    model, batch = scrambled_model(**settings), pair_batch(random_pairs())
    model.save_pretrained(tmp_path)

    loaded, base = AutoModelForCausalLM.from_pretrained(tmp_path), AutoModel.from_pretrained(tmp_path)

    assert (tmp_path / "model.safetensors").exists()
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == 2
    assert type(AutoConfig.from_pretrained(tmp_path)) is SearchTransformerConfig
    assert (type(loaded), type(base)) == (SearchTransformerForCausalLM, SearchTransformerModel)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(base.state_dict(), model.model.state_dict(), atol=0, rtol=0)
    # The last bits of a matrix product depend on the processor, and on where its operands lie in memory.
    torch.testing.assert_close(loaded(**batch).logits, model(**batch).logits)
    torch.testing.assert_close(model.lm_head(base(IDS).last_hidden_state), model(IDS).logits)
    assert (loaded.lm_head.weight is loaded.get_input_embeddings().weight) == model.config.tie_word_embeddings


def test_a_base_model_can_be_given_a_head(tmp_path):
    base = AutoModel.from_config(tiny_config()).eval()
    base.save_pretrained(tmp_path)

    model = AutoModelForCausalLM.from_pretrained(tmp_path)

    torch.testing.assert_close(model.model.state_dict(), base.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(model.search(IDS).nodes, base.search(IDS).nodes)
    assert model(IDS).logits.isfinite().all()


@pytest.mark.parametrize("family", ["gpt_neox", "llama", "gpt2", "bert"])
def test_a_new_model_starts_with_zero_actions_and_zero_mlp_outputs(family):
    weights = dict(SearchTransformerForCausalLM(tiny_config(block_type=family)).named_parameters())
    zero = [name for name, weight in weights.items() if weight.ndim == 2 and not weight.any()]

    assert sum(".blocks." in name for name in zero) == 6
    assert "model.searcher.expansion.action.weight" in zero
    assert weights["model.searcher.transition.utility.bias"] == -3


def test_loading_takes_overrides_and_checks_them(tmp_path):
    scrambled_model().save_pretrained(tmp_path)

    model = AutoModelForCausalLM.from_pretrained(
        tmp_path, max_nodes=2, dtype=torch.bfloat16, attn_implementation="eager"
    )

    assert model.search(IDS, utility_threshold=9.0).num_nodes == 2
    assert {weight.dtype for weight in model.parameters()} == {torch.bfloat16}
    with pytest.raises(ValueError, match="utility_cutoff"):
        AutoModelForCausalLM.from_pretrained(tmp_path, utility_cutoff=1.5)


@pytest.mark.parametrize("loader", [AutoModelForCausalLM, SearchTransformerForCausalLM])
def test_numpy_overrides_work_and_can_be_saved(loader, tmp_path):
    scrambled_model().save_pretrained(tmp_path)

    loader.from_pretrained(tmp_path, max_nodes=np.int64(2), utility_threshold=np.float32(9)).save_pretrained(tmp_path)

    assert loader.from_pretrained(tmp_path).search(IDS).num_nodes == 2


@pytest.mark.parametrize("loader", [SearchTransformerForCausalLM, SearchTransformerModel, SearchTransformerConfig])
def test_a_plain_language_model_is_pointed_to_from_backbone(loader, tmp_path):
    tiny_backbone().save_pretrained(tmp_path)

    with pytest.raises(ValueError, match=r"a 'llama' model.*from_backbone"):
        loader.from_pretrained(tmp_path)


def test_resized_embeddings_survive_a_save(tmp_path):
    model = scrambled_model()
    model.resize_token_embeddings(30, mean_resizing=False)
    model.save_pretrained(tmp_path)

    assert AutoModelForCausalLM.from_pretrained(tmp_path)(torch.tensor([[29, 3]])).logits.shape == (1, 2, 30)


def edit_weights(edit):
    def damage(path):
        weights = load_file(path)
        edit(weights)
        save_file(weights, path, metadata={"format": "pt"})

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "are damaged"),
        (lambda path: path.write_bytes(b""), "are damaged"),
        (edit_weights(lambda weights: weights.pop("model.searcher.expansion.action.weight")), "lacks 1 weight.*action"),
        (edit_weights(lambda weights: weights.pop("lm_head.weight")), "lacks 1 weight.*lm_head"),
        (edit_weights(lambda weights: weights.update({"model.extra": torch.ones(1)})), "no place for"),
        (edit_weights(lambda weights: weights["lm_head.weight"].fill_(torch.nan)), "non-finite"),
    ],
    ids=["cut", "empty", "missing", "headless", "extra", "nan"],
)
def test_a_damaged_checkpoint_is_refused(tmp_path, damage, message):
    scrambled_model().save_pretrained(tmp_path)
    damage(tmp_path / "model.safetensors")

    with pytest.raises(OSError, match=message) as caught:
        AutoModelForCausalLM.from_pretrained(tmp_path)
    assert str(tmp_path) in str(caught.value)


def test_a_damaged_generation_config_is_refused(tmp_path):
    scrambled_model().save_pretrained(tmp_path)
    (tmp_path / "generation_config.json").write_text('{"max_nodes": ')

    with pytest.raises(OSError, match=r"generation_config\.json is damaged"):
        AutoModelForCausalLM.from_pretrained(tmp_path)


@pytest.mark.parametrize("name", ["format_1", "format_1_converted", "format_1_discrete"])
def test_a_checkpoint_of_each_released_format_still_gives_its_logits(name):
    """These folders are never regenerated: a new format adds one."""
    folder = Path(__file__).parent / "checkpoints" / name
    expected = json.loads((folder / "expected.json").read_text())
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)

    output = model(**tokenizer(expected["text"], return_tensors="pt"))

    assert output.search_output.parents[0].tolist() == expected["parents"]
    torch.testing.assert_close(output.logits[0, -1], torch.tensor(expected["logits"]), atol=1e-4, rtol=0)


def test_a_later_format_is_refused(tmp_path):
    scrambled_model().save_pretrained(tmp_path)
    path = tmp_path / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 99}))

    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        AutoModelForCausalLM.from_pretrained(tmp_path)
