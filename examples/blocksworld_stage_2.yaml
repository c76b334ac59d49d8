# Trains the model of blocksworld.yaml on, as --model_name_or_path. This made examples/checkpoints/blocksworld.
task: blocksworld
max_cpu_minutes: 10
# Another seed draws other problems.
seed: 43
per_device_train_batch_size: 64
learning_rate: 3e-3
decay_ratio: 0.9
curriculum_threshold: 0.0
curriculum_replay: 0.6
