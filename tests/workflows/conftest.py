import pytest

from headstart.workflows.parallel import open_engine


@pytest.fixture(scope="session")
def cluster():
    with open_engine(None, 2) as engine:
        yield engine
