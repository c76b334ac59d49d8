# A fresh latent search on distilgpt2, for final answers to word problems. Add --train_file and --output_dir.
model_name_or_path: distilbert/distilgpt2
action_space: latent
use_peft: true
validation_fraction: 0
text_config: {resid_pdrop: 0.0, embd_pdrop: 0.0, attn_pdrop: 0.0}
max_nodes: 4
per_device_train_batch_size: 16
pretrained_learning_rate: 2e-3
warmup_steps: 10
max_cpu_minutes: 2.5
save_steps: 25
