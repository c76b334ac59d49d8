"""What remakes the tables of docs/results.md. `python examples/reproduce.py --help` is the way in."""
