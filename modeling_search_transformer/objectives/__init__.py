"""What the losses of both kinds of search share, and the node gradient clip."""
