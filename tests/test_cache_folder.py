"""Whatever has happened to the cache folder, calls stay right and the commands say what it is."""

import os
import pwd
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from itertools import cycle
from unittest.mock import patch

import numpy as np
import pytest
from problems import make
from processes import AUTOCONV, calling, finish, run, started

import autoconv
from autoconv.cli import app
from autoconv.runtime import code_cache
from autoconv.runtime.code_cache import KERNELS
from autoconv.runtime.files import PARTIAL_PREFIX
from autoconv.table import storage
from autoconv.table.loading import DIGESTS, load_predictor

pytest_plugins = "caches"

SHAPE = 1, 2, 3, 40, 3
CODE = b"machine code", ["sched_yield"]
NOBODY = 65534


def convolve():
    """With the fewest kernels. Prints whether any had to be compiled."""
    case = make(SHAPE)
    case.check(case.run("loops"))
    print("compiled" if "numba" in sys.modules else "cached")


def kernels_were(*prefix):
    return run([*prefix, *calling(convolve)]).stdout.strip()


def test_six_cold_processes_at_once(empty_cache):
    with ExitStack() as stack:
        processes = [stack.enter_context(started(calling(convolve))) for _ in range(6)]
        assert "compiled\n" in [finish(process).stdout for process in processes]
    assert kernels_were() == "cached"
    assert not list(empty_cache.rglob(f"{PARTIAL_PREFIX}*"))


def _flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


DAMAGE = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[:-1],
    "bit flipped in the code": lambda content: _flipped(content, len(content) - 5),
    "bit flipped in the checksum": lambda content: _flipped(content, 0),
}


@pytest.fixture
def stored(empty_cache):
    """The file of a made-up kernel, which loads until something is done to it."""
    code_cache.store("kernel", *CODE)
    assert code_cache.load("kernel") == CODE
    return KERNELS.paths()[0]


@pytest.mark.parametrize("kind", DAMAGE)
def test_damaged_kernel_is_not_loaded(kind, stored):
    stored.write_bytes(DAMAGE[kind](stored.read_bytes()))
    assert code_cache.load("kernel") is None


def test_one_kernel_cannot_pass_for_another(stored):
    code_cache.store("other", *CODE)
    (other,) = set(KERNELS.paths()) - {stored}
    shutil.copy(other, stored)
    assert code_cache.load("kernel") is None


def test_damaged_kernels_are_reported_and_made_anew(cache, cli):
    paths = KERNELS.paths()
    for path, damage in zip(paths, cycle(DAMAGE.values())):
        path.write_bytes(damage(path.read_bytes()))
    assert "Damaged or untrusted files" in cli("explain", "1,2,3,40,3").stderr
    assert [kernels_were(), kernels_were()] == ["compiled", "cached"]


@pytest.mark.parametrize("level", range(4), ids=["file", "kernels", "cache", "parent"])
@pytest.mark.parametrize("exposure", ["writable", "sticky", "owner", "group"])
def test_code_that_others_can_write_is_not_loaded(level, exposure, stored):
    path = [stored, *stored.parents][level]
    if exposure in ("owner", "group") and os.geteuid():
        pytest.skip("only root can give a file away")
    if exposure == "owner":
        os.chown(path, NOBODY, -1)
    elif exposure == "group":
        os.chown(path, -1, NOBODY)
        path.chmod(0o775)
    else:
        path.chmod(0o1777 if exposure == "sticky" else 0o757)
    if exposure == "sticky" and level > 1:
        assert code_cache.load("kernel") == CODE
        assert not code_cache.warnings()
    else:
        assert code_cache.load("kernel") is None
        assert str(path.resolve() if level else path.parent.resolve()) in code_cache.warnings()[0]


def test_link_does_not_hide_an_exposed_folder(stored, empty_cache, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir(mode=0o755)
    empty_cache.symlink_to(empty_cache.rename(shared / "cache"))
    assert code_cache.load("kernel") == CODE
    shared.chmod(0o777)
    assert code_cache.load("kernel") is None


def test_exposed_folder_is_reported_and_costs_only_compiling(cache, cli):
    cache.chmod(0o777)
    assert kernels_were() == "compiled"
    assert f"others can write to {cache.resolve()}" in cli("explain", "1,2,3,40,3").stderr


def test_generous_umask_exposes_nothing(empty_cache):
    before = os.umask(0)
    try:
        code_cache.store("kernel", *CODE)
    finally:
        os.umask(before)
    assert code_cache.load("kernel") == CODE


def test_no_folder_can_be_made(empty_cache, cli):
    empty_cache.write_text("a file in the way")
    assert kernels_were() == "compiled"
    assert "is not a writable folder" in cli("show").stderr
    assert "AUTOCONV_CACHE_DIR chooses another folder" in cli("tune", status=1).stderr
    assert empty_cache.read_text() == "a file in the way"


@pytest.fixture
def bound_by_permissions():
    """A prefix for commands, since root writes to read-only folders."""
    if os.geteuid():
        return []
    prefix = ["setpriv", "--bounding-set", "-dac_override"]
    if not shutil.which("setpriv") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("root cannot give up its privilege here")
    return prefix


def test_read_only_folder_serves_its_table_and_kernels(table_path, cache, bound_by_permissions):
    for folder in (cache, KERNELS.folder()):
        folder.chmod(0o555)
    assert kernels_were(*bound_by_permissions) == "cached"
    assert (
        "measured here"
        in run([*bound_by_permissions, *AUTOCONV, "explain", "3,16,40,300,63"]).stdout
    )
    assert "cannot write the table" in run([*bound_by_permissions, *AUTOCONV, "tune"], 1).stderr


def limit_file_size(fatal):
    """Writes stop part of the way, as on a full disk; with `fatal`, the process dies there."""
    sys.dont_write_bytecode = True
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if fatal else signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


def convolve_without_room(fatal):
    limit_file_size(fatal)
    convolve()


def tune_without_room(fatal):
    autoconv.conv1d(np.ones((1, 3)), np.ones((1, 1, 3)))  # stores the table's digest
    limit_file_size(fatal)
    autoconv.tune([SHAPE], progress=False)


def test_full_disk_under_kernels(empty_cache):
    run(calling(convolve_without_room, False))
    assert not list(KERNELS.folder().iterdir())
    assert not list(DIGESTS.folder().iterdir())


def test_kill_while_writing_to_kernels(empty_cache):
    load_predictor()  # or the digest would be the first file written
    run(calling(convolve_without_room, True), -signal.SIGXFSZ)
    assert [path.name.startswith(PARTIAL_PREFIX) for path in KERNELS.folder().iterdir()] == [True]
    assert not code_cache.warnings()


def test_full_disk_under_the_table(table_path, cache):
    content = table_path.read_bytes()
    assert "cannot write the table" in run(calling(tune_without_room, False), 1).stderr
    assert table_path.read_bytes() == content
    assert not list(cache.glob(f"{PARTIAL_PREFIX}*"))


def test_kill_while_writing_the_table(table_path, cache):
    content = table_path.read_bytes()
    run(calling(tune_without_room, True), -signal.SIGXFSZ)
    assert list(cache.glob(f"{PARTIAL_PREFIX}*"))
    assert table_path.read_bytes() == content
    assert autoconv.tune([SHAPE], progress=False).measured == 1  # the lock died with its holder
    assert len(storage.load(table_path).entries) == 7


@pytest.fixture
def digest_path(table_path):
    load_predictor()
    (path,) = DIGESTS.paths()
    return path


def tables_are_parsed():
    with patch.object(storage, "load", wraps=storage.load) as load:
        load_predictor()
    return load.called


def test_digest_serves_until_the_table_changes(digest_path, table_path):
    assert not tables_are_parsed()
    storage.save(storage.Table(), table_path)
    assert [tables_are_parsed(), tables_are_parsed()] == [True, False]
    assert DIGESTS.paths() == [digest_path]


@pytest.mark.parametrize("kind", DAMAGE)
def test_damaged_digest_is_made_anew_and_is_no_damaged_kernel(kind, digest_path, cli):
    digest_path.write_bytes(DAMAGE[kind](digest_path.read_bytes()))
    assert not cli("show").stderr
    assert [tables_are_parsed(), tables_are_parsed()] == [True, False]


@pytest.mark.parametrize("level", range(2), ids=["file", "digests"])
def test_digest_that_others_can_write_is_not_loaded(level, digest_path):
    [digest_path, digest_path.parent][level].chmod(0o757)
    assert tables_are_parsed()


def test_clear_removes_the_digest_and_counts_only_kernels(digest_path, cache, cli):
    kernels = len(KERNELS.paths())
    digest_path.with_name(f"{PARTIAL_PREFIX}1").touch()
    assert f"Removed 1 table and {kernels} compiled files" in cli("clear").stdout
    assert not list(cache.iterdir())


def test_clear_removes_only_our_files(table_path, cache, tmp_path, cli):
    theirs = [cache / "notes.json", KERNELS.folder() / "model.o", tmp_path / "elsewhere"]
    for path in (*theirs, cache / f"{PARTIAL_PREFIX}1"):
        path.touch()
    (cache / f"link{storage.SUFFIX}").symlink_to(tmp_path / "elsewhere")
    assert "Removed 2 tables and " in cli("clear").stdout
    assert set(tmp_path.rglob("*")) == {*theirs, cache, KERNELS.folder()}


def test_clear_makes_no_folder(empty_cache, cli):
    assert "Removed 0 tables and 0 compiled files" in cli("clear").stdout
    assert not empty_cache.exists()


def lose_home():
    """As in a container run with a user id that its image does not know."""
    for name in ("HOME", "XDG_CACHE_HOME", "AUTOCONV_CACHE_DIR"):
        os.environ.pop(name, None)

    def unknown(uid):
        raise KeyError(uid)

    pwd.getpwuid = unknown


def convolve_without_a_home(folder, named):
    os.chdir(folder)
    lose_home()
    os.environ["AUTOCONV_CACHE_DIR"] = named
    convolve()


@pytest.mark.parametrize("named", ["", "~/cache"])
def test_calls_need_no_home(named, tmp_path):
    assert run(calling(convolve_without_a_home, str(tmp_path), named)).stdout == "compiled\n"
    assert not list(tmp_path.iterdir())


def command_without_a_home(*words):
    lose_home()
    app(words)


@pytest.mark.parametrize(
    ("words", "status"), [("show", 0), ("explain 1,2,3,40,3", 0), ("tune", 1), ("clear", 1)]
)
def test_commands_say_that_there_is_no_home(words, status):
    done = run(calling(command_without_a_home, *words.split()), status)
    assert "there is no home folder for the cache; set AUTOCONV_CACHE_DIR" in done.stderr
    assert "Traceback" not in done.stderr
    assert bool(done.stdout) == (status == 0)


def test_a_table_is_shown_without_a_home(tmp_path):
    storage.save(storage.Table(entries=storage.reference().entries), tmp_path / "table.json")
    done = run(calling(command_without_a_home, "show", str(tmp_path / "table.json")))
    assert "a copy; not in use" in done.stdout
