"""Errors, named for the response that they call for."""


class FiscalstreamError(Exception):
    """The message is one line that names the cause and the fix, and holds no secret."""


class NeedsOperatorError(FiscalstreamError):
    """Trying again will not help: a setting, a topic or stored data has to be fixed."""


class TryAgainError(FiscalstreamError):
    """Something is away or recovering, and the same call may work shortly."""


class BadRequestError(FiscalstreamError):
    """The caller asked for something impossible and has to change the request."""
