# ProsQA, from generated problems. This made examples/checkpoints/prosqa_latent.
action_space: latent
task: prosqa
task_size: 5
max_cpu_minutes: 14
per_device_train_batch_size: 96
# Large graphs need precise lookups, so the rate is half the default.
learning_rate: 3e-3
decay_ratio: 0.7
utility_loss_weight: 0.1
curriculum_threshold: 0.78
curriculum_replay: 0.15
# A statement is two tokens, and the question three.
tokenizer_phrases: ['(Every )?\w+ is a', '\w+[.?]', 'Is \w+ a', '\w+ or']
# The search starts from the last token, which at this width shows the two concepts and not the person. So it works back
# from a concept, where there are fewer ways to go, and the OT compares the person that it finds with the one asked about.
token_mixing_width: 2
prompt_dropout: 0.0
utility_threshold: 3
# The statements come in any order. One wide head can hold several concepts at once.
expansion_config: {num_attention_heads: 1, rope_parameters: {partial_rotary_factor: 0.0}}
transition_config: {num_attention_heads: 1, rope_parameters: {partial_rotary_factor: 0.0}}
text_config: {num_attention_heads: 2, rope_parameters: {partial_rotary_factor: 0.0}}
