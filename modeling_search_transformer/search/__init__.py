"""The search: its loop, its tree, and the Expansion and Transition Transformers. `loop.py` is the place to start."""

from .latent.space import LatentSpace, TransitionTransformer
from .loop import register_action_space

__all__ = ["LatentSpace", "TransitionTransformer", "register_action_space"]
