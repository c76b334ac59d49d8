# bAbI task 16, induction, on the rows of reproduce/babi_rows.py.
# Add --train_file, --validation_file and --output_dir.
action_space: latent
# A statement is two tokens, the name and the rest, and the question is one.
tokenizer_phrases: ['is (a )?\w+\.', 'What[^?]*\?']
token_mixing_width: 4
num_attention_heads: 2
expansion_config: {rope_parameters: {partial_rotary_factor: 0.0}}
# Where two animals of a kind differ, the later one decides.
transition_config: {rope_parameters: {partial_rotary_factor: 0.25, rope_theta: 100.0}}
learning_rate: 4e-3
decay_ratio: 0.4
utility_loss_weight: 0.1
max_cpu_minutes: 5
