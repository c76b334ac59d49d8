"""transformers' `ModelTesterMixin` on this model. `test_mixin.py` runs it beside the unpacked source distribution."""

import unittest

import torch
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_MAPPING_NAMES
from upstream.test_modeling_common import ModelTesterMixin

from search_transformer import SearchTransformerConfig, SearchTransformerForCausalLM, SearchTransformerModel

ONE_CALL = "Its mock replays a layer's last call for all its calls. test_against_reference.py covers checkpointing."
SKIPS = {
    "test_bc_cache_name_forward": "The deprecated `past_key_values` is refused, which test_habits.py covers.",
    "test_can_set_attention_dynamically": "The stacks have one attention function, which holds the search's masks.",
    "test_capture_outputs_decorator": "It asks for `output_attentions`, which raises: nodes have no column.",
    "test_causal_lm_loss_honors_shift_labels": "`shift_labels` is for split sequences, and raises: a search needs all.",
    **{
        f"test_model_rope_scaling_from_config_{kind}": "Its row is over the limit on positions, and is refused."
        for kind in ("0_linear", "1_dynamic", "2_yarn")
    },
    "test_generation_tester_mixin_inheritance": "`GenerationTesterMixin` is not in the source distribution.",
    "test_internal_model_config_and_subconfig_are_same": "A stack copies its config, to drop the token embedding.",
    "test_model_weights_reload_no_missing_tied_weights": "It loads a checkpoint with no weights, which is refused.",
    "test_retain_grad_hidden_states_attentions": "Hidden states are copies in the input's order, off the loss's path.",
    "test_training_gradient_checkpointing": ONE_CALL,
    "test_training_gradient_checkpointing_use_reentrant_false": ONE_CALL,
    "test_tp_plan_matches_params": "Tensor parallelism is not supported.",
    "test_training_gradient_checkpointing_use_reentrant_true": "Reentrant checkpointing is refused.",
}
# The mixin reads these tables, which registering with the Auto classes does not fill, to tell which class takes labels.
MODEL_MAPPING_NAMES["search_transformer"] = "SearchTransformerModel"
MODEL_FOR_CAUSAL_LM_MAPPING_NAMES["search_transformer"] = "SearchTransformerForCausalLM"


class Tester:
    batch_size, seq_length, hidden_size, num_hidden_layers, num_attention_heads, vocab_size = 3, 7, 16, 2, 2, 40
    is_training = True

    def get_config(self):
        sizes = ("hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
        return SearchTransformerConfig(**{name: getattr(self, name) for name in sizes}, max_nodes=3, pad_token_id=0)

    def prepare_config_and_inputs_for_common(self):
        ids = torch.randint(1, 20, (self.batch_size, self.seq_length))
        return self.get_config(), {"input_ids": ids, "attention_mask": torch.ones_like(ids), "prompt_length": 3}


class TestSearchTransformer(ModelTesterMixin, unittest.TestCase):
    all_model_classes = (SearchTransformerModel, SearchTransformerForCausalLM)
    has_attentions = False
    _is_composite = True

    def setUp(self):
        self.model_tester = Tester()
        if self._testMethodName in SKIPS:
            self.skipTest(SKIPS[self._testMethodName])
