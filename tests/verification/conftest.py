from functools import cache

import pytest


@pytest.fixture(scope="session")
def findings():
    """The finding of a claim in the default run, computed once."""
    return cache(lambda claim: claim.check())
