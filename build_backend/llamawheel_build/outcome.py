"""Turns an expected failure into a message and an exit status, for the CLI and the PEP 517 hooks."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from .errors import BuilderError


@contextmanager
def without_traceback() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except BuilderError as error:
        _fail(str(error), error.hint, error.exit_status)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush complains
        raise SystemExit(141) from None
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error)
        _fail(message, "free some space; a rerun resumes" if full else None, 1)
    except KeyboardInterrupt:
        _fail("interrupted", "a rerun resumes", 130)


def _fail(message: str, hint: str | None, status: int) -> None:
    print(f"error: {message}" + (f"\nhint: {hint}" if hint else ""), file=sys.stderr)
    raise SystemExit(status)
