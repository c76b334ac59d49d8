"""The losses of each row, the utilities' targets, and the node gradient clip."""
