"""What llamawheel raises and warns."""


class LlamawheelError(Exception):
    """The base of every error that is ours."""


class DeviceError(LlamawheelError, RuntimeError):
    """A forced device is not usable, strict mode forbids a fallback, or the core wheel is damaged."""


class ModelError(LlamawheelError, RuntimeError):
    """A model cannot be loaded or run, or is closed."""


class ModelNotFoundError(ModelError, FileNotFoundError):
    pass


class ContextOverflowError(ModelError, ValueError):
    """The input has more tokens than the context holds."""


class FallbackWarning(UserWarning):
    """Something slower is used than was installed, present or asked for."""
