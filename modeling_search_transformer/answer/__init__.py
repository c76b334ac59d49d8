"""The Output Transformer (OT), its cache, and generation."""
