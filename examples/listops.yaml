# Nested operations. Add --output_dir, and a --train_file whose rows have a `level`.
action_space: pointer
curriculum_column: level
per_device_train_batch_size: 96
hidden_size: 64
brackets_are_facts: true
searches_forward: true
num_angles: 32
# A digit means the same whatever stands beside it.
link_length: 1
token_mixing_width: 1
token_mixing_lookahead: 0
# A value may still change after its weight has arrived, so the search ends only when nothing is new.
utility_threshold: 1000
train_max_depth: 20
nodes_per_step: 256
max_nodes: 4096
