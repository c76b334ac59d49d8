# bAbI task 2, two supporting facts, on the rows of reproduce/babi_rows.py.
# Add --train_file, --validation_file and --output_dir.
action_space: latent
# Stories run to 90 sentences. Each becomes two tokens: who does what, then the place or the thing.
tokenizer_phrases: ['[A-Z]\w+ [a-z ]*?the', '\w+( there)?[.?]']
token_mixing_width: 2
# Short stories first.
curriculum_column: level
curriculum_threshold: 0.8
# Recency decides the answer, so positions turn slowly enough to tell far apart from near. The TT has a second layer, so
# that the sentence in which a thing is dropped can look back for the place.
expansion_config: {rope_parameters: {rope_theta: 1000.0, partial_rotary_factor: 0.5}}
transition_config: {num_hidden_layers: 2, rope_parameters: {rope_theta: 1000.0, partial_rotary_factor: 0.5}}
num_attention_heads: 2
train_max_nodes: 2
per_device_train_batch_size: 96
learning_rate: 5e-3
weight_decay: 0.01
max_cpu_minutes: 7
