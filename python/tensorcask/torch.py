"""Rows and WebDataset shards for torch's DataLoader."""

from ._row_dataset import RowDataset
from ._shard_dataset import ShardDataset

__all__ = ["RowDataset", "ShardDataset"]
