import gc
import os

import pytest

from flowtap_store.quick_imports import quick_imports


@pytest.mark.parametrize("users_variables", [{}, {"PYDANTIC_DISABLE_PLUGINS": "logfire-plugin"}])
def test_the_process_is_left_as_it_was(monkeypatch, users_variables):
    monkeypatch.delenv("PYDANTIC_DISABLE_PLUGINS", raising=False)
    for name, value in users_variables.items():
        monkeypatch.setenv(name, value)
    before = dict(os.environ)
    with quick_imports():
        assert not gc.isenabled()
    assert gc.isenabled()
    assert os.environ == before
