import pytest

from tests import tiny
from tests.learner.ranks import Ranks


@pytest.fixture(scope="package")
def teams(tmp_path_factory):
    """By their number of ranks."""
    teams = {size: Ranks(size, tmp_path_factory.mktemp("ranks")) for size in (1, 2)}
    yield teams
    for team in teams.values():
        team.close()


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    """Tied, with biases, new mode tokens, dropout, and a number of rows that two ranks cannot share evenly."""
    return tiny.create(tmp_path_factory.mktemp("model"), "qwen2", tied=True, spare_rows=4, attention_dropout=0.3)
