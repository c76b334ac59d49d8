# As fsdp2.yaml, on two machines that share output_dir. num_processes counts the GPUs of both.
# On each, add --machine_rank and the first machine's --main_process_ip to `accelerate launch`.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
mixed_precision: bf16
num_machines: 2
main_process_port: 29500
rdzv_backend: static
num_processes: 16
use_cpu: false
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  # ET and TT run once for each node, and would otherwise be gathered as often.
  fsdp_reshard_after_forward: false
  fsdp_cpu_ram_efficient_loading: false
  # So that output_dir holds a whole model.
  fsdp_state_dict_type: FULL_STATE_DICT
