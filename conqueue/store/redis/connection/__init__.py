"""Reaching the node that has a shard, through outages, failovers and resharding."""
