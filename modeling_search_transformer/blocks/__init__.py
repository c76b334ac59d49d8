"""Stock transformers blocks over a prompt that is read once."""
