"""Errors that are caused by a user's input or settings."""


class UserError(Exception):
    """Bad input or settings. The message names the file and the cause; commands show no traceback."""


class TooFewChannelsError(UserError):
    """A recording lacks the channels that a detector needs."""


class NotAnalysedError(UserError):
    """Too little of a recording was analysed for the absence of events to mean anything."""


def format_error(error: Exception) -> str:
    """Return the one-line message for a UserError or an OSError."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)
