import errno
import os

import numpy as np
import pytest

from probgram import InputError
from probgram.runtime.files import VERSION, read_document, reserve_output, write_atomically, write_document


def test_a_document_comes_back_as_plain_data(tmp_path):
    write_document(tmp_path / "run.json", "fit", {"x": np.array([0.1, 1e-300]), "n": np.int64(3), "°": None})
    assert read_document(tmp_path / "run.json") == ("fit", VERSION, {"x": [0.1, 1e-300], "n": 3, "°": None})


def test_full_disk_leaves_the_previous_file_intact(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_atomically(tmp_path / "run.json", "earlier")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(InputError, match="No space left"):
        write_atomically(tmp_path / "run.json", "later")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_write_preserves_permissions_and_symbolic_links(tmp_path):
    (tmp_path / "run.json").touch(mode=0o600)
    (tmp_path / "link.json").symlink_to("run.json")
    write_atomically(tmp_path / "link.json", "later")
    assert (tmp_path / "run.json").read_text() == "later"
    assert (tmp_path / "run.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "name", ["absent/run.json", ".", "x" * 300], ids=["no parent", "directory", "too long"]
)
def test_unwritable_path_is_an_input_error(tmp_path, name):
    with pytest.raises(InputError, match="Cannot write"):
        write_atomically(tmp_path / name, "text")
    with pytest.raises(InputError, match="Cannot write"), reserve_output(tmp_path / name):
        pass
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"x,y\n1,2\n", "not a result"),
        (b"\x80\x04pickle", "not a result"),
        (b"[" * 100_000, "not a result"),
        (b'{"format": "probgram", "version": 1, "kind": "fit", "content": 3}', "damaged"),
        (b'{"format": "probgram", "version": 99}', "later version"),
    ],
    ids=["table", "bytes", "deep", "damaged", "later"],
)
def test_other_files_are_refused(tmp_path, content, message):
    (tmp_path / "run.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_document(tmp_path / "run.json")
