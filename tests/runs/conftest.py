import pytest

from tests.runs.helpers import SMALL, finish


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """A small run that nothing disturbed: its folder, standard output and standard error."""
    run = tmp_path_factory.mktemp("unbroken") / "a run"
    return run, *finish("train", *SMALL, "--out", run)
