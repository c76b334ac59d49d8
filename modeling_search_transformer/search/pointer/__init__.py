"""The search over facts, in which an action points at a fact. `space.py` is the place to start."""
