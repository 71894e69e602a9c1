"""Functions of a study that are written in R."""
