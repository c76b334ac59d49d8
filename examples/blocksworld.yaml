# Blocksworld, from generated problems of up to six blocks. This made examples/checkpoints/blocksworld.
action_space: pointer
task: blocksworld
max_cpu_minutes: 35
per_device_train_batch_size: 64
adam_beta2: 0.98
decay_ratio: 0.6
tokenizer_kind: word
# A fact or an action is one token if it names one block, and two if it names two.
tokenizer_phrases:
  # A goal is cut at another place than a fact of the start, so the two have different tokens.
  - '(, |and )?the \w+ block is(?= on top of[^\n]*\z)'
  - 'on top of the \w+ block'
  - '(, |and |\n)?(un)?(stack )?the \w+ block (is |from )?on top of'
  - '(, |and |\n)?(pick up |put down )?the \w+ block( is clear| is on the table)?'
  - 'As initial conditions I have that'
  - ', the hand is empty'
  - '\.\nMy goal is to have that'
# Writing the plan is most of the work, so the OT is deep, the pointer search small, and the plan checked.
hidden_size: 96
text_config: {num_hidden_layers: 5, intermediate_size: 192}
output_mixing_width: 2
node_size: 16
nodes_per_step: 1
train_max_nodes: 1
# Below `halting_epsilon`, so the search ends with its first step.
utility_threshold: 0.1
check_answers: true
# All sizes open at once, and replay then spreads the steps over them.
curriculum_threshold: 0.0
curriculum_replay: 0.6
