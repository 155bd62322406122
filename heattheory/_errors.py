"""The errors that are not plain ``ValueError`` or ``TypeError``."""


class AccuracyError(ArithmeticError):
    """The value exists, but the method cannot deliver it to the promised accuracy."""
