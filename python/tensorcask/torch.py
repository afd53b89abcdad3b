"""WebDataset shards for torch's DataLoader."""

from ._shard_dataset import ShardDataset

__all__ = ["ShardDataset"]
