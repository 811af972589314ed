from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from scvi_perturb.datasets._public import URLS


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SCVI_PERTURB_DATA", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def server(cache, monkeypatch):
    """A local stand-in for every study's address. Set its `body`, `status` and `missing` bytes."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.n_requests += 1
            self.send_response(httpd.status)
            self.send_header("Content-Length", str(len(httpd.body) + httpd.missing))
            self.end_headers()
            self.wfile.write(httpd.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.body, httpd.status, httpd.missing, httpd.n_requests = b"", 200, 0, 0
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in URLS:
            monkeypatch.setitem(URLS, name, f"http://127.0.0.1:{httpd.server_port}/{name}")
        Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()
