"""A model in shards: a folder of ordinary models, which workers learn and serve."""
