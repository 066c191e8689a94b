"""The exceptions, and which of the C library's statuses each stands for."""


class Error(Exception):
    """Any failure that troupe reports."""

    status = ""  # As trp_status_name spells it, if the failure is the C library's.


class ModelError(Error):
    """A file is unreadable or malformed, or needs what troupe does not implement."""


class InputError(Error, ValueError):
    """An argument, or an input's name, type, shape or values, is wrong."""


class ResourceError(Error):
    """Memory ran out, or a device is missing or failed."""


class BusyError(ResourceError):
    """The runtime's limit of started runs is reached. Try again later."""


class TimeLimitError(Error, TimeoutError):
    """A run passed its timeout."""


class CancelledError(Error):
    """A run was stopped."""


_CLASSES: dict[str, type[Error]] = {
    "invalid argument": InputError,
    "wrong type": InputError,
    "wrong shape": InputError,
    "out of range": InputError,
    "input or output error": ModelError,
    "malformed": ModelError,
    "unsupported": ModelError,
    "past a limit": ModelError,
    "out of memory": ResourceError,
    "device error": ResourceError,
    "full": BusyError,
    "timed out": TimeLimitError,
    "cancelled": CancelledError,
}


def from_status(status: str, message: str) -> Error:
    error = _CLASSES.get(status, Error)(message)
    error.status = status
    return error
