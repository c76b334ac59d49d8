# bAbI task 15, deduction. Add --train_file, --validation_file and --output_dir.
# The command's defaults are the whole recipe, this seed among them.
action_space: latent
seed: 42
