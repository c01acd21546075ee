import os
import sys

import pytest

from flowtap_store.atomic_files import Access, atomic_file, write_atomically, write_backup

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes, and links need a privilege")


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_the_old_content_stays_until_the_new_is_whole(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"old")
    with atomic_file(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"new", [path])


@pytest.mark.parametrize("overwrite", [True, False])
def test_an_interrupted_write_leaves_nothing(tmp_path, overwrite):
    def write_half():
        with atomic_file(tmp_path / "a", overwrite=overwrite) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert list(tmp_path.iterdir()) == []


def test_without_overwrite_a_file_that_appears_meanwhile_is_kept(tmp_path):
    path = tmp_path / "a"
    with pytest.raises(FileExistsError), atomic_file(path, overwrite=False):
        path.write_bytes(b"theirs")
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"theirs", [path])


@posix_only
@pytest.mark.parametrize(
    ("access", "new", "replaced"),
    [(Access.PRIVATE, 0o600, 0o600), (Access.KEPT_OR_PRIVATE, 0o600, 0o640), (Access.KEPT_OR_DEFAULT, 0o644, 0o640)],
)
def test_who_may_read_it(tmp_path, usual_umask, access, new, replaced):
    path = tmp_path / "new folder" / "a"
    write_atomically(path, b"1", access=access)
    assert path.stat().st_mode & 0o777 == new

    path.chmod(0o640)
    write_atomically(path, b"2", access=access)
    assert path.stat().st_mode & 0o777 == replaced


@posix_only
def test_a_link_stays_a_link(tmp_path):
    link, target = tmp_path / "link", tmp_path / "dotfiles" / "a"
    link.symlink_to(target)
    for content in (b"created", b"replaced"):
        write_atomically(link, content)
        assert (link.is_symlink(), target.read_bytes()) == (True, content)


@posix_only
def test_backups_are_private_and_sort_by_their_time(tmp_path, usual_umask):
    backups = [write_backup(tmp_path, "a.json", content) for content in (b"1", b"2")]
    assert sorted(tmp_path.iterdir()) == backups
    assert [(one.read_bytes(), one.stat().st_mode & 0o777) for one in backups] == [(b"1", 0o600), (b"2", 0o600)]
