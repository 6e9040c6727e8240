import pytest

import localworld as lw
from localworld.store_url import without_password


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://me:se:cret@db/x", "postgresql://me:***@db/x"),
        ("postgresql://me@db:5432/x", "postgresql://me@db:5432/x"),
        ("postgresql://db/x?password=secret&port=1", "postgresql://db/x?password=***&port=1"),
        ("me:secret@db/x", "me:***@db/x"),
    ],
)
def test_only_the_password_is_hidden(url, shown):
    assert without_password(url) == shown


def test_a_url_without_its_scheme_is_refused_without_its_password():
    with pytest.raises(lw.InvalidInput, match=r"not 'me:\*\*\*@db/x'"):
        lw.Config(store="me:secret@db/x")


def test_a_link_to_a_sqlite_file_is_the_same_world(tmp_path):
    (tmp_path / "link.db").symlink_to("world.db")
    real, link = (lw.Config(store=f"sqlite:///{tmp_path}/{name}.db") for name in ("world", "link"))
    with lw.World.open(real), pytest.raises(lw.InUse), lw.World.open(link):
        pass
