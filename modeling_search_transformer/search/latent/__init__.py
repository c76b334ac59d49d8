"""The paper's search, in which an action is any vector. `space.py` is the place to start."""
