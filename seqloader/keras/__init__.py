"""The Sequence classes, their callback, and tf.data."""
