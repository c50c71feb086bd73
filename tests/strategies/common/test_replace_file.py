import os

from blindsum.strategies.common import replace_file


def test_the_bytes_are_synced_before_the_rename_and_the_folder_after_it(tmp_path, monkeypatch):
    path, synced = tmp_path / "checkpoint", []
    monkeypatch.setattr(os, "fsync", lambda x: synced.append((os.fstat(x).st_ino, path.exists())))
    replace_file(path, b"ab", b"c")
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]
    assert path.read_bytes() == b"abc"
