import pytest

from tests.adapters.frameworks import ADAPTERS


@pytest.fixture(params=ADAPTERS, ids=lambda framework: framework.__name__)
def framework(request):
    return request.param
