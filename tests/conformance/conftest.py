import pytest

from pyjaxckpt._conformance.suite import load_suite


@pytest.fixture(scope="session")
def suite():
    return load_suite()
