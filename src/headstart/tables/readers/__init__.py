"""File formats, each read into a grid of cells."""
