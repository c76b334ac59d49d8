# Blocksworld, from generated problems of up to six blocks. blocksworld_stage_2.yaml follows.
action_space: latent
task: blocksworld
max_cpu_minutes: 16
per_device_train_batch_size: 64
# A fact or an action is one token if it names one block, and two if it names two.
tokenizer_phrases:
  # A goal is cut at another place than a fact of the start, so ET and TT tell them apart with no positions.
  - '(, |and )?the \w+ block is(?= on top of[^\n]*\z)'
  - 'on top of the \w+ block'
  - '(, |and |\n)?(un)?(stack )?the \w+ block (is |from )?on top of'
  - '(, |and |\n)?(pick up |put down )?the \w+ block( is clear| is on the table)?'
  - 'As initial conditions I have that'
  - ', the hand is empty'
  - '\.\nMy goal is to have that'
token_mixing_width: 2
hidden_size: 96
expansion_config: {rope_parameters: {partial_rotary_factor: 0.0}}
transition_config: {num_hidden_layers: 2, rope_parameters: {partial_rotary_factor: 0.0}}
text_config: {num_hidden_layers: 2}
# A long plan is seldom right in every token, and attention targets do not run the OT again for each node.
utility_target: attention
# Sizes open early, and replay then spreads the steps over them.
curriculum_threshold: 0.4
curriculum_replay: 0.7
