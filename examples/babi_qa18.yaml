# bAbI task 18, size reasoning. Add --train_file, --validation_file and --output_dir.
# A sentence is a token.
action_space: latent
tokenizer_phrases: ['[A-Z][^.?]*[.?]']
token_mixing_width: 0
expansion_config: {rope_parameters: {partial_rotary_factor: 0.0}}
transition_config: {rope_parameters: {partial_rotary_factor: 0.0}}
max_cpu_minutes: 2
