"""A native tf.data pipeline over shards."""
