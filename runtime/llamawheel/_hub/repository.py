"""Finds a model in a repository of the Hub, or in the cache if the Hub does not answer."""

import errno
from collections.abc import Callable
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils import httpx

from ..errors import ModelError, ModelNotFoundError
from . import download, names
from .names import Gguf, HubName

_TOKEN_ADVICE = "set HF_TOKEN, or run `hf auth login`"
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST)


def fetch_model(wanted: HubName, progress: Callable[[float], object] | None, *, projector: bool) -> str:
    """Returns the local path of the model's first file."""
    try:
        info = huggingface_hub.model_info(wanted.repository, files_metadata=True, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except errors.HFValidationError as error:
        raise ModelNotFoundError(f"{wanted} does not name a model on the Hub: {error}") from None
    except (httpx.HTTPError, OSError, ValueError) as error:  # the last if what answers is no Hub
        return _fall_back_to_cache(wanted, error, projector=projector)

    files = {file.rfilename: file for file in info.siblings or ()}
    gguf = names.choose_gguf(wanted, names.group_files(files), projector=projector)
    # The Hub takes any letter case. Its own spelling keeps one copy in the cache.
    repository = info.id if info.id.lower() == wanted.repository.lower() else wanted.repository
    try:
        return download.download_files(repository, str(info.sha), [files[path] for path in gguf.files], progress)[0]
    except (httpx.HTTPError, OSError) as error:
        if refusal := _explain_refusal(wanted, error):
            raise refusal from error
        if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            problem = f"it cannot be saved in {constants.HF_HUB_CACHE} ({error.strerror})"
            raise ModelError(f"{wanted}: {problem}; set HF_HUB_CACHE to a writable directory with room") from error
        cause = _describe_error(error)
        raise ModelError(f"{wanted}: the download stopped ({cause}); try again, and it resumes") from error


def _fall_back_to_cache(wanted: HubName, hub_error: Exception, *, projector: bool) -> str:
    snapshots = _list_cached(wanted.repository)
    try:
        gguf = names.choose_gguf(wanted, list(snapshots), projector=projector, place="the cache")
    except ModelNotFoundError as cache_error:
        if isinstance(hub_error, errors.OfflineModeIsEnabled):
            raise ModelNotFoundError(f"{cache_error}; unset HF_HUB_OFFLINE to ask the Hub") from None
        unreachable = f"{cache_error}; {constants.ENDPOINT} cannot be asked ({_describe_error(hub_error)})"
        raise _explain_refusal(wanted, hub_error) or ModelError(unreachable) from hub_error
    return str(snapshots[gguf] / gguf.files[0])


def _list_cached(repository: str) -> dict[Gguf, Path]:
    """Returns each complete GGUF, with the newest snapshot that has it. A snapshot holds only what was asked of it."""
    directory_name = repo_folder_name(repo_id=repository, repo_type="model").lower()
    snapshots: list[Path] = []
    for directory in Path(constants.HF_HUB_CACHE).glob("models--*"):
        if directory.name.lower() == directory_name:
            snapshots += directory.glob("snapshots/*")

    cached = {}
    for snapshot in sorted(snapshots, key=_get_last_change):
        paths = [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file()]
        for gguf in names.group_files(paths):
            if gguf.is_complete:
                cached[gguf] = snapshot
    return cached


def _get_last_change(snapshot: Path) -> float:
    return snapshot.stat().st_mtime


def _explain_refusal(wanted: HubName, error: Exception) -> ModelError | None:
    """Returns None unless the Hub has answered that it will not hand out the model."""
    if isinstance(error, errors.GatedRepoError):
        page = f"{constants.ENDPOINT}/{wanted.repository}"
        return ModelError(f"{wanted}: the repository is gated; ask for access at {page}, and {_TOKEN_ADVICE}")
    if isinstance(error, errors.RepositoryNotFoundError):
        return ModelNotFoundError(f"{wanted}: there is no such repository; if it is a private one, {_TOKEN_ADVICE}")
    if isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403):
        reason = error.server_message or f"HTTP {error.response.status_code}"
        return ModelError(f"{wanted}: the Hub refuses access ({reason}); for another token, {_TOKEN_ADVICE}")
    return None


def _describe_error(error: BaseException) -> str:
    """One line, and no URL of a file: it may be a signed one."""
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        return _describe_error(error.__cause__)
    if isinstance(error, errors.HfHubHTTPError):
        return f"HTTP {error.response.status_code}"
    return str(error).partition("\n")[0] or type(error).__name__
