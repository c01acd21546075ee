"""Telling the user something through pytest, without failing a test."""

import warnings
from collections.abc import Iterable

import pytest


def show_notices(lines: Iterable[str]) -> None:
    """Add lines to pytest's summary of warnings, also in a project that turns warnings into errors."""
    for line in lines:
        with warnings.catch_warnings(action="always"):
            warnings.warn(line, pytest.PytestWarning, stacklevel=2)
