"""Backbones of families that no fresh stack is built from."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from backbones import OTHER_FAMILIES, perturb_trainable, tiny_backbone
from helpers import pair_batch, random_pairs
from search_transformer import SearchTransformerConfig, SearchTransformerForCausalLM

convert = SearchTransformerForCausalLM.from_backbone
SMALL = {"hidden_size": 8, "num_attention_heads": 2, "max_nodes": 3}


@pytest.mark.parametrize("family", OTHER_FAMILIES)
def test_it_predicts_as_its_backbone_then_learns_and_reloads(family, tmp_path):
    backbone, ids = perturb_trainable(tiny_backbone(family)), torch.randint(1, 20, (2, 9))
    backbone.save_pretrained(tmp_path / "backbone")

    model = convert(tmp_path / "backbone", expansion_source="backbone", **SMALL)

    output, expected = model(ids, labels=ids), backbone(ids, labels=ids)
    torch.testing.assert_close(output.logits, expected.logits, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(output.lm_loss, expected.loss)
    assert model.generate(ids, max_new_tokens=3, num_beams=2).equal(
        backbone.generate(ids, max_new_tokens=3, num_beams=2)
    )
    perturb_trainable(model).train()(**pair_batch(random_pairs())).loss.backward()
    assert model.model.searcher.expansion.action.weight.grad.any()
    model.eval().save_pretrained(tmp_path / "model")
    reloaded = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    torch.testing.assert_close(reloaded(ids, labels=ids).logits, model(ids, labels=ids).logits)


@pytest.mark.parametrize(
    ("family", "settings", "cause"),
    [
        ("llama", {"is_causal": False}, "it attends in both directions"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "it attends in both directions"),
        ("gemma2", {"head_dim": 8}, "its attention has capped scores"),
        ("gpt_oss", {}, "its attention has sinks"),
        ("qwen3_moe", {"output_router_logits": True}, "its routers' loss would be left out"),
        ("bloom", {}, "whose attention cannot be replaced"),
    ],
)
def test_one_that_cannot_work_is_refused_by_name(family, settings, cause, tmp_path):
    tiny_backbone(family, **settings).save_pretrained(tmp_path / "mine")

    with pytest.raises(ValueError, match=f"mine cannot be the backbone: .*{cause}"):
        convert(tmp_path / "mine", **SMALL)


def test_one_that_does_more_than_its_blocks_is_refused():
    backbone = tiny_backbone("olmo2")
    backbone.lm_head.register_forward_hook(lambda *given: 1.01 * given[-1])

    with pytest.raises(ValueError, match="its logits are not those of its embeddings, blocks and head"):
        convert(backbone, **SMALL)


def test_longrope_is_used_up_to_the_length_at_which_it_would_change():
    rope = {"rope_type": "longrope", "rope_theta": 100.0, "short_factor": [1.0, 2.0], "long_factor": [3.0, 4.0]}
    backbone = tiny_backbone("phi3", rope_parameters=rope, original_max_position_embeddings=16)
    model, ids = convert(backbone, **SMALL), torch.randint(1, 20, (1, 17))

    torch.testing.assert_close(model(ids[:, :16], prompt_length=5).logits, backbone(ids[:, :16]).logits)
    with pytest.raises(ValueError, match="16 with the answer"):
        model(ids, prompt_length=5)


def test_a_fresh_stack_still_needs_a_known_family():
    with pytest.raises(ValueError, match="cannot be built from 'olmo2' blocks"):
        SearchTransformerConfig(text_config={"model_type": "olmo2"})
