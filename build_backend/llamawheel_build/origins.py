"""Gets upstream's tree from one of its origins: an sdist on the package index, or a git repository."""

import hashlib
from pathlib import Path

from . import process, tree
from .errors import SourceError
from .host import Host
from .progress import Reporter
from .upstream import Sdist

DOWNLOAD_LIMIT = 1 << 30

# Git sets these for its hooks. They would turn our commands on the user's own repository.
_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")


def download_sdist(project: str, version: str, archive: Path, host: Host, reporter: Reporter) -> str:
    """Fetches the sdist as a file, and returns its SHA-256."""
    import httpx2
    import unearth

    index = host.index_url()
    finder = unearth.PackageFinder(index_urls=[index] if index else [], no_binary=[project], ignore_compatibility=True)
    digest = hashlib.sha256()
    try:
        with reporter.step(f"downloading llama.cpp in {project} {version}") as advance:
            package = finder.find_best_match(f"{project}=={version}", allow_yanked=True).best
            if package is None:
                raise SourceError(f"the package index has no sdist of {project} {version}")
            with finder.session.get_stream(package.link.normalized) as response, archive.open("wb") as file:
                response.raise_for_status()
                total = int(response.headers.get("Content-Length", 0))
                for chunk in response.iter_bytes(1 << 20):
                    digest.update(chunk)
                    file.write(chunk)
                    if file.tell() > DOWNLOAD_LIMIT:
                        raise SourceError(f"the sdist is larger than the limit of {DOWNLOAD_LIMIT >> 30} GiB")
                    advance(file.tell(), total)
    except httpx2.HTTPStatusError as error:  # its text would show the index's password
        raise SourceError(f"the package index answered {error.response.status_code}") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise SourceError(f"the package index could not be reached: {error}") from None
    finally:
        finder.session.close()  # type: ignore[attr-defined]
    return digest.hexdigest()


def from_sdist(sdist: Sdist, destination: Path, host: Host, reporter: Reporter) -> None:
    archive = destination.with_name("sdist.tar.gz")
    found = download_sdist(sdist.project, sdist.version, archive, host, reporter)
    if found != sdist.sha256:
        raise SourceError(f"the sdist of {sdist.project} has SHA-256 {found}, but the lock says {sdist.sha256}")
    tree.unpack(archive, sdist.folder, destination)


def from_git(url: str, revision: str, destination: Path, host: Host, reporter: Reporter) -> str:
    """Fetches one revision, and returns its commit id."""
    destination.mkdir()
    environment = {name: value for name, value in host.environ.items() if name not in _ANOTHER_REPOSITORY}
    commands = (
        ["init", "--quiet"],
        ["fetch", "--quiet", "--depth=1", "--", url, revision],
        ["-c", "core.autocrlf=false", "checkout", "--quiet", "FETCH_HEAD"],
        ["rev-parse", "HEAD"],
    )
    with reporter.step(f"fetching llama.cpp from {url}"):
        for command in commands:
            result = process.run(["git", *command], cwd=destination, env=environment | {"GIT_TERMINAL_PROMPT": "0"})
            if result.status != 0:
                raise SourceError(f"git failed: {result.detail}")
    return result.output.strip()
