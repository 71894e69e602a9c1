"""Reading and writing users' files. Every command goes through these functions."""

from simstudy.files.edges import read_edges
from simstudy.files.sources import read_text
from simstudy.files.tables import read_matrix, read_table
from simstudy.files.writing import as_text, check_table_path, write_table

__all__ = [
    "as_text",
    "check_table_path",
    "read_edges",
    "read_matrix",
    "read_table",
    "read_text",
    "write_table",
]
