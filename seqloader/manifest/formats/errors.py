"""How a reader or writer, which sees only bytes, reports a failure."""


class FormatError(Exception):
    """Its message continues a sentence that starts with the file's path, as in "is cut off. Copy it again."

    `load_manifest` and `save_manifest` know the path, and turn this into a `ManifestError`.
    """
