"""ONNX Runtime's exceptions, which applications catch by name."""

from troupe._errors import Error, InputError, ModelError


class Fail(Error):
    pass


class InvalidArgument(InputError):
    pass


class NoSuchFile(ModelError):
    pass


class InvalidProtobuf(ModelError):
    pass


class InvalidGraph(ModelError):
    pass


class NotImplemented(ModelError):
    pass


class RuntimeException(Error):
    pass


class EPFail(Error):
    pass


_CLASSES: dict[str, type[Error]] = {
    "input or output error": NoSuchFile,
    "malformed": InvalidProtobuf,
    "unsupported": NotImplemented,
    "device error": EPFail,
}


def translate(error: Error) -> Error:
    kind = InvalidArgument if isinstance(error, InputError) else _CLASSES.get(error.status, Fail)
    return kind(str(error))
