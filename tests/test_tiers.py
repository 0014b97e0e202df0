"""The quick tier's guard works."""

import subprocess

import pytest
import requests


def test_a_quick_test_has_no_compiler():
    done = subprocess.run(["c++", "--version"], capture_output=True, text=True)
    assert (done.returncode, "pytest.mark.slow" in done.stderr) == (1, True)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_quick_test_cannot_download(scheme):
    url = f"{scheme}://sdk.example/"
    proxy = requests.utils.select_proxy(url, requests.utils.get_environ_proxies(url))
    assert proxy.startswith("http://127.0.0.1:")
    with pytest.raises(requests.ConnectionError):
        requests.get(proxy, timeout=5)
