"""Loading, converting, saving and sharing a model."""
