import pytest

from localworld.blobs.local import LocalBlobStore
from localworld.codec import ValueContext


@pytest.fixture
def values(tmp_path):
    return ValueContext(LocalBlobStore(str(tmp_path / "blobs")), True, "coordinator-test")
