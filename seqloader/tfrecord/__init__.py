"""The TFRecord format, without TensorFlow: framing, Examples, indexes and the metadata of a set."""
