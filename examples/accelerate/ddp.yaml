# A copy of the model on each GPU of one machine. Set num_processes to the number of GPUs.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: bf16
num_machines: 1
num_processes: 8
use_cpu: false
