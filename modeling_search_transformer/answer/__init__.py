"""The Output Transformer (OT) over the tokens of whole rows, and its cache."""
