import math
from dataclasses import fields

import numpy as np
import pytest
from transformers import BertConfig, LlamaConfig

from search_transformer import SearchTransformerConfig
from search_transformer.baselines import BaselineConfig


def test_the_sizes_reach_all_stacks_and_a_dict_refines_one():
    config = SearchTransformerConfig(
        vocab_size=100,
        hidden_size=32,
        num_attention_heads=4,
        num_hidden_layers=3,
        eos_token_id=7,
        initializer_range=0.3,
        expansion_config={"num_hidden_layers": 1},
        transition_config={"model_type": "gpt2", "hidden_size": 16},
    )
    stacks = config.expansion_config, config.transition_config, config.text_config

    assert [(stack.model_type, stack.hidden_size, stack.num_hidden_layers) for stack in stacks] == [
        ("gpt_neox", 32, 1),
        ("gpt2", 16, 3),
        ("gpt_neox", 32, 3),
    ]
    assert {stack.initializer_range for stack in stacks} == {0.3}
    assert (config.vocab_size, config.hidden_size, config.get_text_config().eos_token_id) == (100, 32, 7)


def test_config_objects_are_copied_and_saved_with_every_value(tmp_path):
    encoder = BertConfig(hidden_size=24, num_attention_heads=2, num_hidden_layers=1, layer_norm_epsilon=0.1)
    config = SearchTransformerConfig(
        expansion_config=encoder,
        transition_config=encoder,
        text_config=LlamaConfig(vocab_size=50, hidden_size=32, num_hidden_layers=1, num_attention_heads=4),
        utility_threshold=math.inf,
    )
    config.save_pretrained(tmp_path)

    loaded = SearchTransformerConfig.from_pretrained(tmp_path)

    assert config.expansion_config is not config.transition_config
    assert loaded.to_dict() == config.to_dict()
    assert (loaded.expansion_config.hidden_dropout_prob, loaded.vocab_size, loaded.max_prompt_length) == (0.1, 50, 511)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"utility_threshold": 0}, "`utility_threshold` must be a number above 0, but is 0"),
        ({"train_utility_threshold": -1.0}, "`train_utility_threshold`"),
        *[({"utility_cutoff": tau}, "`utility_cutoff`.*strictly between 0 and 1") for tau in (0, 1, 1.5, math.nan)],
        ({"hidden_size": 30, "num_attention_heads": 4}, r"`hidden_size` \(30\) is not a multiple"),
        ({"hidden_size": 12, "num_attention_heads": 2}, "rotary"),
        ({"transition_config": {"num_hidden_layers": 0}}, "transition_config.num_hidden_layers"),
        ({"block_type": "llama", "text_config": {"num_key_value_heads": 3}}, "num_key_value_heads"),
        ({"vocab_size": 10, "text_config": {"vocab_size": 20}}, "set only one"),
        ({"vocab_size": 10, "prompt_end_token_id": 10}, "prompt_end_token_id"),
        ({"block_type": "mamba"}, "cannot be built from 'mamba'"),
        ({"train_node_selection": "soft"}, "must be one of 'average', 'gumbel', 'hard_gumbel'"),
        ({"max_nodes": 0}, "max_nodes"),
        ({"prompt_dropout": "0.5"}, "prompt_dropout"),
        ({"colour": "red"}, "no setting `colour`. Nothing would read it"),
        ({"temperature": 0.5}, "no setting `temperature`"),
        ({"text_config": {"max_nodes": 3}}, "no setting `text_config.max_nodes`"),
        ({"root_utility": "false"}, "`root_utility` must be True or False"),
        ({"gumbel_temperature": math.inf}, "`gumbel_temperature` must be a finite"),
        ({"layer_norm_eps": math.nan}, "layer_norm_eps` must be a finite"),
        ({"text_config": {"attention_dropout": 1.5}}, "text_config.attention_dropout"),
        ({"block_type": "llama", "num_key_value_heads": -2}, "num_key_value_heads"),
        ({"block_type": "llama", "text_config": {"rope_theta": 0.0}}, "text_config.rope_theta"),
        ({"preset": "papers"}, "`preset` must be one of 'paper'"),
        ({"utility_treshold": 1.0}, "Did you mean `utility_threshold`"),
        ({"text_config": {"num_hiden_layers": 1}}, "Did you mean `num_hidden_layers`"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        SearchTransformerConfig(**settings)


@pytest.mark.parametrize("value", [math.nan, -1, -0.5])
@pytest.mark.parametrize("config_class", [SearchTransformerConfig, BaselineConfig])
def test_no_number_may_be_nan_or_negative(config_class, value):
    numbers = [field.name for field in fields(config_class) if field.type in (int, float, int | None, float | None)]
    assert {"max_nodes", "node_gradient_clip"} < set(numbers)

    for name in [*numbers, "vocab_size", "hidden_size", "num_attention_heads"]:
        with pytest.raises(ValueError, match=name):
            config_class(**{name: value})


def test_numpy_numbers_are_saved_as_plain_ones():
    def build(integer, number, truth):
        sizes = {"vocab_size": integer(50), "hidden_size": integer(32), "text_config": {"layer_norm_eps": number(0.5)}}
        config = SearchTransformerConfig(
            max_nodes=integer(8), child_penalty=number(1.5), root_utility=truth(1), **sizes
        )
        config.max_depth, config.eos_token_id = integer(3), integer(2)
        return config.to_json_string()

    assert build(np.int64, np.float32, np.bool_) == build(int, float, bool)
