"""The exceptions. An argument of the wrong Python type raises a plain `TypeError` instead."""


class Error(Exception):
    """The base of all of unladen's exceptions."""


class FileError(Error, OSError):
    """A file cannot be opened, read or written."""


class MalformedError(Error):
    """A file is damaged, cut short, or of another kind."""


class FileChangedError(Error):
    """A mapped file was written to or cut while it was open."""


class MissingError(Error):
    """The program needs weights, operators or backends that are not there."""


class DataMismatchError(Error):
    """Weights, an overlay, an adapter or a patch do not belong to what they were given to."""


class AlreadyAppliedError(DataMismatchError):
    """The base of a patch is its result already."""


class UnsupportedError(Error):
    """A file is sound, but asks for something that is not implemented."""


class LimitError(Error):
    """A limit was reached, or memory ran out."""


class InvalidInputError(Error, ValueError):
    """The inputs, the prompt or the options of a call do not fit it."""


class PromptTooLongError(InvalidInputError):
    """The prompt does not fit the context."""


class UsageError(Error, ValueError):
    """An object is closed or busy, has no such method, or was given arguments that contradict."""


class ExportError(Error):
    """A model cannot be exported or refitted."""
