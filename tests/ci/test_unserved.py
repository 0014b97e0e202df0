import pytest

from tools.unserved import is_unserved

GONE = "a 1: http://mirror/pool/a.deb: HTTP 404 Not Found"


@pytest.mark.parametrize(
    ("message", "verdict"),
    [
        (f"{GONE}; http://snapshot does not list a.deb", True),
        (f"{GONE}; http://snapshot/mr/binary/a/: Name or service not known", True),
        (f"{GONE}; http://snapshot/file/0a has 9 bytes or more, not 2", False),
        (f"{GONE}; http://second/pool/a.deb: timed out", False),
        ("a 1: http://mirror/pool/a.deb: timed out; http://snapshot does not list a.deb", False),
        (f"{GONE}; http://upstream/a.tar.gz: timed out", True),
        ("a 1: http://archives/0a: HTTP 404 Not Found; http://index/a/: timed out", False),
    ],
)
def test_a_file_is_unserved_only_if_every_source_lacks_it(message, verdict):
    assert is_unserved(message, is_archive=lambda _: True) == verdict
