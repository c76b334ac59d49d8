# bAbI task 19, path finding. Add --train_file, --validation_file and --output_dir.
action_space: latent
hidden_size: 96
num_attention_heads: 6
# A room is named at either end of its fact, so each token is shown the rest of the sentence on both sides.
token_mixing_lookahead: 5
expansion_config: {initializer_range: 0.1}
transition_config: {initializer_range: 0.1}
text_config: {initializer_range: 0.1}
learning_rate: 4e-3
adamw_lr_ratio: 1
weight_decay: 0.01
decay_ratio: 0.25
max_steps: 1400
