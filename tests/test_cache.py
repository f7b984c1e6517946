import multiprocessing
import os
import random
import signal
import time
from pathlib import Path

import pytest

from pytest_gpuops import cache, run_notes


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUOPS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("GPUOPS_CACHE_MB", raising=False)
    return tmp_path / "cache"


def store(key, content):
    """Return what the cache gives, and the file that holds it."""
    return cache.cached([key], lambda: content), cache.directory() / cache.digest([key])


def test_a_result_is_built_once_and_counted():
    run_notes.drain()
    assert [store("key", content)[0] for content in (b"first", b"second")] == [b"first", b"first"]
    counts = run_notes.drain()["counts"]
    assert (counts[run_notes.HITS], counts[run_notes.MISSES]) == (1, 1)
    assert counts[run_notes.COMPILE_SECONDS] > 0


def test_the_parts_of_a_key_do_not_run_together():
    assert cache.digest(["ab", "c"]) != cache.digest(["a", "bc"])


def test_an_entry_that_is_no_longer_current_is_replaced():
    store("key", b"old")
    assert cache.cached(["key"], lambda: b"new", is_current=lambda content: content != b"old") == b"new"
    assert store("key", b"unused")[0] == b"new"


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:-1] + b"X",
        lambda data: data.replace(b"-2\n", b"-9\n"),
    ],
    ids=["empty", "cut short", "one byte", "another version"],
)
def test_a_damaged_entry_is_rebuilt(damage):
    _, path = store("key", b"first")
    path.write_bytes(damage(path.read_bytes()))
    assert [store("key", content)[0] for content in (b"second", b"third")] == [b"second", b"second"]


def test_one_entry_cannot_pass_for_another():
    store("other", b"other")[1].replace(store("key", b"first")[1])
    assert store("key", b"second")[0] == b"second"


def test_the_cache_is_private_and_trusts_nothing_that_others_could_write(folder, monkeypatch):
    _, path = store("key", b"first")
    assert (folder.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o700, 0o600)
    path.chmod(0o666)
    assert store("key", b"second")[0] == b"second"
    monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert store("key", b"third")[0] == b"third"


def test_the_least_recently_used_entries_make_room(monkeypatch, folder):
    monkeypatch.setenv("GPUOPS_CACHE_MB", "1")
    paths = [store(key, bytes(300_000))[1] for key in "abc"]
    (folder / "notes.txt").write_bytes(bytes(2**21))
    for age, path in enumerate([folder / "notes.txt", *paths]):
        os.utime(path, (age, age))
    store("a", b"unused")
    store("d", bytes(300_000))
    assert [path.exists() for path in (*paths, folder / "notes.txt")] == [True, False, True, True]
    assert not store("too large", bytes(2**20))[1].exists()
    assert len(cache.entries()) == 3


def test_a_cache_with_room_is_not_listed_for_every_entry(monkeypatch):
    listings = []
    monkeypatch.setattr(cache, "entries", lambda: listings.append(1) or [])
    for number in range(50):
        store(str(number), b"small")
    assert len(listings) == 1


def test_the_limit_is_256_mb_unless_chosen(monkeypatch):
    assert cache.size_limit() == 256 * 2**20
    monkeypatch.setenv("GPUOPS_CACHE_MB", "1GB")
    with pytest.raises(ValueError, match=r"GPUOPS_CACHE_MB is '1GB'. Set it to a number"):
        store("key", b"")


def test_what_a_killed_writer_left_is_removed_by_the_next_process(folder):
    folder.mkdir()
    abandoned, in_progress = (folder / f"{'0' * 64}.{name}.partial" for name in ("old", "new"))
    abandoned.touch()
    in_progress.touch()
    os.utime(abandoned, (0, 0))
    store("other", b"")
    assert (abandoned.exists(), in_progress.exists()) == (False, True)


def test_an_unwritable_folder_only_warns(folder):
    folder.write_text("A file stands in the way, even of root.")
    with pytest.warns(UserWarning, match="Cannot write the kernel cache.*GPUOPS_CACHE_DIR") as warnings:
        assert [store("key", content)[0] for content in (b"first", b"second")] == [b"first", b"second"]
    assert len(warnings) == 1


def test_a_failed_build_leaves_nothing():
    with pytest.raises(ZeroDivisionError):
        cache.cached(["key"], lambda: bytes(1 // 0))
    assert cache.entries() == []


def content_for(key):
    return bytes([key]) * 200_000


def hammer(seed, deadline):
    keys = random.Random(seed)
    while time.monotonic() < deadline:
        key = keys.randrange(12)
        assert store(str(key), content_for(key))[0] == content_for(key)


@pytest.mark.filterwarnings("ignore:.*fork")  # The children only use files, whatever threads this process has.
def test_eight_processes_share_it_while_some_are_killed_in_mid_write(monkeypatch):
    monkeypatch.setenv("GPUOPS_CACHE_MB", "1")  # Too small for all keys, so that they never stop writing.
    deadline, chance = time.monotonic() + 1.5, random.Random(0)
    workers = [multiprocessing.get_context("fork").Process(target=hammer, args=(seed, deadline)) for seed in range(8)]
    for worker in workers:
        worker.start()
    for victim in chance.sample(workers, 4):
        time.sleep(chance.uniform(0, 0.1))
        victim.kill()
    for worker in workers:
        worker.join()
    exit_codes = [worker.exitcode for worker in workers]
    assert set(exit_codes) <= {0, -signal.SIGKILL}
    assert exit_codes.count(0) >= 4
    assert all(store(str(key), content_for(key))[0] == content_for(key) for key in range(12))
    assert sum(Path(entry.path).stat().st_size for entry in cache.entries()) <= 2**20
