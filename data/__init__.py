"""Users' files into rows, and rows into batches."""

from .collator import DataCollatorForSearch
from .files import read_rows

__all__ = ["DataCollatorForSearch", "read_rows"]
