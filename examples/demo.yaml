# What `make demo` trains: a pointer search, on deduction puzzles in which most facts lead nowhere.
task: prosqa
task_size: 4
curriculum: false
max_steps: 500
logging_steps: 50
