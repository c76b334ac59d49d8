# What `make demo` trains: the recipe of chains.yaml, cut down to 8 hops and a few minutes.
task: chains
task_size: 8
max_steps: 600
logging_steps: 50
num_attention_heads: 2
token_mixing_width: 3
expansion_config: {rope_parameters: {partial_rotary_factor: 0.0}}
transition_config: {rope_parameters: {partial_rotary_factor: 0.0}}
