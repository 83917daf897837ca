"""Places to fetch a source from, all on this machine: a package index on loopback, and git repositories."""

import hashlib
import http.server
import io
import os
import shutil
import subprocess
import tarfile
import threading

import pytest


def write_tree(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def require_git():
    if not shutil.which("git"):
        pytest.skip("git is not installed")


def git(folder, *arguments):
    require_git()
    identity = ["-c", "user.name=tests", "-c", "user.email=tests@example.invalid"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(["git", *identity, *arguments], cwd=folder, env=env, check=True, stdout=subprocess.PIPE)
    return done.stdout.decode().strip()


def commit_all(folder):
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message=All files")
    return git(folder, "rev-parse", "HEAD")


def tar_of(files, *members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in files.items():
            data = content if isinstance(content, bytes) else content.encode()
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
        for member in members:
            tar.addfile(member)
    return packed.getvalue()


class Index:
    """Serves `archive` as the sdist of carrier 1.0. A test can change how each part is answered."""

    def __init__(self, archive=b""):
        self.archive = archive
        self.requests = []
        self.status = 200
        self.before_listing = lambda: None
        self.send = lambda stream: stream.write(self.archive)
        index = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                index._answer(self)

            def log_message(self, *arguments):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/simple"

    @property
    def sha256(self):
        return hashlib.sha256(self.archive).hexdigest()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        self.requests.append(request.path)
        page = b'<a href="/carrier-1.0.tar.gz">carrier-1.0.tar.gz</a>'
        if request.path == "/simple/carrier/":
            self.before_listing()
            self._headers(request, 200, "text/html", len(page))
            request.wfile.write(page)
        elif request.path != "/carrier-1.0.tar.gz":
            request.send_error(404)
        elif self.status != 200:
            request.send_error(self.status)
        else:
            self._headers(request, 200, "application/octet-stream", len(self.archive))
            self.send(request.wfile)

    @staticmethod
    def _headers(request, status, kind, length):
        request.send_response(status)
        request.send_header("Content-Type", kind)
        request.send_header("Content-Length", str(length))
        request.end_headers()
