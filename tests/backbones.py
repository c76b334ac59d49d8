"""Tiny random models that stand in for pretrained ones."""

from string import ascii_lowercase

import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, BertTokenizer

from helpers import VOCAB, lookup_rows
from search_transformer import build_tokenizer

OTHER_FAMILIES = ["gemma3_text", "phi3", "olmo2", "smollm3", "granite", "qwen3_moe", "phi", "cohere"]
_GROUPED = {"num_key_value_heads": 2, "pad_token_id": 0}
_EXTRA = {
    "llama": {"num_key_value_heads": 2},
    "qwen3": {"num_key_value_heads": 1, "head_dim": 8, "tie_word_embeddings": True},
    "gpt2": {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    "gemma3_text": {**_GROUPED, "head_dim": 8, "final_logit_softcapping": 1.5},
    "granite": {**_GROUPED, "embedding_multiplier": 3.0, "logits_scaling": 4.0, "attention_multiplier": 0.3},
    "qwen3_moe": {**_GROUPED, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8},
    "gpt_oss": {**_GROUPED, "head_dim": 8, "num_local_experts": 4},
    **dict.fromkeys(["phi3", "olmo2", "smollm3", "phi", "cohere", "gemma2"], _GROUPED),
}


def tiny_backbone(family="llama", **settings):
    sizes = {"vocab_size": VOCAB, "hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 4}
    sizes |= {"max_position_embeddings": 64, "initializer_range": 0.2, "bos_token_id": None, "eos_token_id": None}
    if family != "gpt2":
        sizes["intermediate_size"] = 24
    config = AutoConfig.for_model(family, **{**sizes, **_EXTRA.get(family, {}), **settings})
    return (AutoModel if family == "bert" else AutoModelForCausalLM).from_config(config).eval()


def save_backbone(folder, family="llama", tokenizer=None):
    tokenizer = build_tokenizer(lookup_rows(), min_rows=1) if tokenizer is None else tokenizer
    tiny_backbone(family, vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@torch.no_grad()
def perturb_trainable(model):
    for weight in model.parameters():
        if weight.requires_grad:
            weight.add_(0.1 * torch.randn_like(weight))
    return model


def save_encoder(folder):
    """It spells words letter by letter, so those with the same letters are alike."""
    tokens = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *(before + each for before in ("", "##") for each in ascii_lowercase),
    ]
    BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(folder)
    tiny_backbone("bert", vocab_size=len(tokens), max_position_embeddings=32).save_pretrained(folder)
    return str(folder)
