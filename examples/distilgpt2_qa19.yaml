# Teaches distilgpt2 to answer from a search that was trained with babi_qa19.yaml.
# Add --search_from, --train_file and --output_dir.
model_name_or_path: distilbert/distilgpt2
use_peft: true
freeze: [expansion, transition]
# The utilities are frozen with the TT, and attention targets are the cheaper ones to compute for nothing.
utility_loss_weight: 0
utility_target: attention
train_extra_nodes: 0
# A hidden prompt is not run through the backbone, which is most of the cost.
prompt_dropout: 0.9
text_config: {resid_pdrop: 0.0, embd_pdrop: 0.0, attn_pdrop: 0.0}
per_device_train_batch_size: 16
learning_rate: 1e-2
pretrained_learning_rate: 2e-3
warmup_steps: 10
max_steps: 100
save_steps: 25
