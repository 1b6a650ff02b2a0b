"""What reading a saved file can raise."""


class FormatError(ValueError):
    """A file or folder does not hold what this release can read."""


class MissingError(FormatError, FileNotFoundError):
    """There is nothing at the path."""
