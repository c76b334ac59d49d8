# Calculations that are written out step by step. Add --train_file and --output_dir.
action_space: pointer
# Each digit is a token.
tokenizer_phrases: ['[0-9]']
# Writing the steps is all of the work, so the OT is deep, the search small, and the answer checked.
hidden_size: 64
text_config: {num_hidden_layers: 3}
output_mixing_width: 6
node_size: 16
nodes_per_step: 1
train_max_nodes: 1
# Below `halting_epsilon`, so the search ends with its first step.
utility_threshold: 0.1
check_answers: true
per_device_train_batch_size: 32
short_first_steps: 0
