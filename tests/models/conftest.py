from functools import cache

import pytest

from tests import tiny


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """`tiny.create` without the folder. Tests share what it returns, so they must not write there."""
    return cache(lambda *args, **kwargs: tiny.create(tmp_path_factory.mktemp("model"), *args, **kwargs))
