"""tf.data: a native pipeline over shards, and a wrapper around any sequence."""
