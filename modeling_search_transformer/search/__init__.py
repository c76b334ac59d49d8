"""The search: its loop, its tree, and the Expansion and Transition Transformers."""
