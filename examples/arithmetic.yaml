# Programs whose values must be worked out. Add --output_dir, and a --train_file whose rows have a `level`.
action_space: pointer
curriculum_column: level
per_device_train_batch_size: 32
searches_forward: true
link_length: 1
# A value may still change after its weight has arrived, so the search ends only when nothing is new.
utility_threshold: 1000
