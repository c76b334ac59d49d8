# bAbI task 17, positional reasoning, on the rows of reproduce/babi_rows.py.
# Add --train_file, --validation_file and --output_dir.
action_space: latent
# A sentence is a token.
tokenizer_phrases: ['[A-Z][^.?]*[.?]']
token_mixing_width: 0
intermediate_size: 256
expansion_config: {rope_parameters: {partial_rotary_factor: 0.0}}
transition_config: {rope_parameters: {partial_rotary_factor: 0.0}}
train_max_nodes: 2
learning_rate: 4e-3
adamw_lr_ratio: 6
decay_ratio: 0.4
utility_loss_weight: 0.1
max_cpu_minutes: 4.5
