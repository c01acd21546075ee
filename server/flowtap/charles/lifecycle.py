"""With CHARLES_MANAGE_LIFECYCLE: a copy of Charles's config, to put back once Charles has quit.

The config holds a licence key. It is only ever copied, and the copy is private.
"""

import hashlib
import time
from contextlib import suppress
from pathlib import Path

from flowtap.charles.errors import CharlesError, SilentError
from flowtap.charles.web import RECORDING, WebInterface
from flowtap_store.atomic_files import Access, write_atomically
from flowtap_store.private_files import create_private_file
from flowtap_store.settings import data_folder

_POLL_SECONDS = 0.05
_LAST_WRITE_SECONDS = 1
"""Charles writes its config as it exits, which may be after it has closed its port."""


def back_up(config: Path) -> None:
    """Copy the config, unless a backup exists. One that a crashed run left is older, so it is the one to keep."""
    try:
        content = config.read_bytes()
        with create_private_file(_backup_path(config)) as backup:
            backup.write(content)
    except (FileNotFoundError, FileExistsError):
        return
    except OSError as error:
        raise CharlesError(f"Cannot back up {config}: {error.strerror}. Check CHARLES_CONFIG_PATH.") from None


def quit_and_wait(web: WebInterface) -> bool:
    """Tell Charles to quit, and return whether it did within the request timeout."""
    with suppress(CharlesError):  # It may exit without answering.
        web.quit()
    deadline = time.monotonic() + web.settings.request_timeout
    while _still_runs(web):
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    time.sleep(_LAST_WRITE_SECONDS)
    return True


def _still_runs(web: WebInterface) -> bool:
    """Whether Charles still answers, or stalls. An open port is no proof: a port forward stays open."""
    try:
        web.is_on(RECORDING)
    except CharlesError as error:
        return isinstance(error, SilentError)
    return True


def restore(config: Path, *, keep_backup: bool) -> bool:
    """Put the backup in place of the config. Return False if there is no backup."""
    backup = _backup_path(config)
    if not backup.exists():
        return False
    try:
        write_atomically(config, backup.read_bytes(), access=Access.KEPT_OR_PRIVATE)
        if not keep_backup:
            backup.unlink()
    except OSError as error:
        raise CharlesError(f"Cannot restore {config}: {error.strerror}. Copy {backup} over it yourself.") from None
    return True


def _backup_path(config: Path) -> Path:
    path_hash = hashlib.sha256(bytes(config.absolute())).hexdigest()[:12]
    return data_folder() / "backups" / f"charles-{path_hash}.config"
