# The chains task, 1 to 12 hops. This made examples/checkpoints/chains.
action_space: latent
task: chains
max_steps: 900
num_attention_heads: 2
# An edge and its comma are three tokens.
token_mixing_width: 3
# The edges come in any order, so ET and TT get no positions. That also lets them read longer prompts than they saw.
expansion_config: {rope_parameters: {partial_rotary_factor: 0.0}}
transition_config: {rope_parameters: {partial_rotary_factor: 0.0}}
