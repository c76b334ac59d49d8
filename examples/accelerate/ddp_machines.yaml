# As ddp.yaml, on two machines that share output_dir. num_processes counts the GPUs of both.
# On each, add --machine_rank and the first machine's --main_process_ip to `accelerate launch`.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: bf16
num_machines: 2
main_process_port: 29500
rdzv_backend: static
num_processes: 16
use_cpu: false
