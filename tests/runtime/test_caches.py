import logging
import os
import tempfile

import pytest

from probgram.runtime.caches import find_cache_root, make_private_directory, silence_matplotlib

pytestmark = pytest.mark.skipif(os.name != "posix", reason="owners and modes are POSIX's")


@pytest.fixture
def private_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path.resolve() / f"probgram-{os.geteuid()}"


def test_private_directory_is_owner_only_and_reused(private_directory):
    assert make_private_directory() == make_private_directory() == private_directory
    assert private_directory.stat().st_mode & 0o777 == 0o700


def test_world_writable_directory_is_rejected(private_directory):
    private_directory.mkdir()
    private_directory.chmod(0o777)
    assert make_private_directory() is None


def test_symbolic_link_is_rejected(private_directory):
    link_target = private_directory.with_name("link_target")
    link_target.mkdir(mode=0o700)
    private_directory.symlink_to(link_target)
    assert make_private_directory() is None


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can change a file's owner")
def test_directory_of_another_user_is_rejected(private_directory):
    private_directory.mkdir(mode=0o700)
    os.chown(private_directory, 65534, 65534)
    assert make_private_directory() is None


@pytest.mark.parametrize(("mode", "is_used"), [(0o777, False), (0o1777, True)])
def test_world_writable_parent_needs_the_sticky_bit(private_directory, mode, is_used):
    private_directory.parent.chmod(mode)
    assert make_private_directory() == (private_directory if is_used else None)


def test_cache_root_is_the_first_writable_candidate(private_directory, tmp_path, monkeypatch):
    source = tmp_path / "module.py"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    assert find_cache_root(source, str(tmp_path / "configured")) == tmp_path / "configured" / "probgram"
    assert find_cache_root(source, "") == tmp_path / "__pycache__"

    source.touch()
    unwritable_source = source / "module.py"  # no directory can be made below a file
    assert find_cache_root(unwritable_source, "") == tmp_path / "user" / "probgram"

    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)  # a user with no home directory
    assert find_cache_root(unwritable_source, "") == private_directory


def test_matplotlib_logging_is_restored(caplog):
    logger = logging.getLogger("matplotlib.font_manager")
    with silence_matplotlib():
        logger.warning("during")
    logger.warning("after")
    assert caplog.messages == ["after"]
