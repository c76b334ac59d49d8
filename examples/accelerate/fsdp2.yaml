# The weights sharded over the GPUs of one machine. Set num_processes to the number of GPUs.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
mixed_precision: bf16
num_machines: 1
num_processes: 8
use_cpu: false
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  # ET and TT run once for each node, and would otherwise be gathered as often.
  fsdp_reshard_after_forward: false
  fsdp_cpu_ram_efficient_loading: false
  # So that output_dir holds a whole model.
  fsdp_state_dict_type: FULL_STATE_DICT
