"""A signal, a closed pipe or a full disk leaves no file behind, and gets no traceback."""

import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest

import pltree

pytestmark = pytest.mark.skipif(os.name != "posix", reason="POSIX signals, limits and permissions")

# Each program stops in the stage that is to be interrupted, and says so.
STALL = "lambda *_, **__: (print('stalled', flush=True), time.sleep(60))"
COMMAND = "import runpy; runpy.run_module('pltree', run_name='__main__')"
WITH_A_COPY = "import pathlib, pltree; rows = pltree.scan_csv('p.csv', encoding='cp1252')"


@pytest.fixture
def start(tmp_path, penguins, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("temp").mkdir()
    penguins.write_csv("p.csv")
    pl.concat([penguins] * 500).write_parquet("p.parquet")
    pltree.fit(penguins, "sex", algorithm="cart", max_depth=2).save("model.json")

    def start(program, line=""):
        words = [sys.executable, "-c", f"import os, sys, time; {program}", *line.split()]
        environment = os.environ | {"TMPDIR": str(tmp_path / "temp")}
        return subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    return start


def leftovers():
    return {path.name for path in Path().rglob("*")} - {"temp", "p.csv", "p.parquet", "model.json"}


@pytest.mark.parametrize(
    ("name", "stage", "line"),
    [
        ("SIGTERM", "shutil.copyfileobj", "fit p.csv -t sex --encoding cp1252"),
        ("SIGHUP", "os.fsync", "predict model.json p.parquet -o out.csv"),
        ("SIGINT", "os.fsync", "export model.json -o tree.dot"),
    ],
)
def test_a_signal_removes_the_commands_files(start, name, stage, line):
    with start(f"import shutil; {stage} = {STALL}; {COMMAND}", line) as job:
        job.stdout.readline()
        assert leftovers()
        job.send_signal(getattr(signal, name))
        assert (job.communicate()[1], job.returncode, leftovers()) == ("Interrupted.\n", 130, set())


def test_ctrl_c_while_polars_loads(start):
    finder = f"type('Finder', (), dict(find_spec=lambda _, name, *__: ({STALL})() if name == 'polars' else None))()"
    with start(f"sys.meta_path.insert(0, {finder}); {COMMAND}", "--help") as job:
        job.stdout.readline()
        job.send_signal(signal.SIGINT)
        assert (job.communicate()[1], job.returncode) == ("Interrupted.\n", 130)


@pytest.mark.parametrize("command", [True, False], ids=["command", "library"])
def test_a_kill_removes_the_shards_of_a_fit(start, command):
    library = "import pltree; pltree.fit('p.parquet', 'sex', memory_limit='1MB')"
    with start(COMMAND if command else library, "fit p.parquet -t sex --memory-limit 1MB") as job:
        while job.poll() is None and len(leftovers()) < 2:
            time.sleep(0.005)
        job.terminate()
        assert "Traceback" not in job.communicate()[1]
    assert (job.returncode, leftovers()) == (130 if command else -signal.SIGTERM, set())


def test_a_kill_removes_a_folder_that_is_still_being_filled(start):
    """A shard arrives whenever the folder has just been emptied, as it may from another thread."""
    program = f"""{WITH_A_COPY}
[folder] = pathlib.Path("temp").iterdir()
sys.addaudithook(lambda event, _: event == "os.rmdir" and folder.exists() and (folder / "shard").touch())
os.kill(os.getpid(), 15)
"""
    with start(program) as job:
        assert (job.communicate()[1], job.returncode, leftovers()) == ("", -signal.SIGTERM, set())


def test_a_kill_finishes_a_removal_that_it_interrupts(start):
    program = f"""{WITH_A_COPY}
kills = [15]
sys.addaudithook(lambda event, _: event == "shutil.rmtree" and kills and os.kill(os.getpid(), kills.pop()))
del rows
"""
    with start(program) as job:
        assert (job.communicate()[1], job.returncode, leftovers()) == ("", -signal.SIGTERM, set())


def test_the_library_gives_back_the_signals_that_it_borrowed(start):
    with start(
        "import pltree, signal; pltree.load('model.json').save('model.json'); print(signal.getsignal(15).name)"
    ) as job:
        assert job.communicate()[0] == "SIG_DFL\n"


@pytest.mark.parametrize(
    "steps",
    ["{handle}; pltree.load('model.json').save('model.json')", "{copy}; {handle}; del rows"],
    ids=["before", "during"],
)
def test_a_handler_that_was_set_from_c_stays(start, steps):
    steps = steps.format(handle="faulthandler.register(15)", copy=WITH_A_COPY)
    with start(f"import faulthandler, pltree; {steps}; os.kill(os.getpid(), 15); print('alive')") as job:
        assert (job.communicate()[0], job.returncode, leftovers()) == ("alive\n", 0, set())


def test_a_closed_pipe_ends_the_command_quietly(start):
    with start(COMMAND, "predict model.json p.parquet") as job:
        job.stdout.readline()
        job.stdout.close()
        assert (job.stderr.read(), job.wait()) == ("", 141)


@pytest.mark.parametrize(
    ("line", "mentions"),
    [
        ("fit p.csv -t sex --encoding cp1252", "Cannot write a temporary copy"),
        ("predict model.json p.parquet -o out.csv", "Cannot write 'out.csv'"),
        ("predict model.json p.parquet -o out.parquet", "Cannot write 'out.parquet'"),
        ("predict model.json p.parquet -o out.arrow", "Cannot write 'out.arrow'"),
    ],
)
def test_a_full_disk_is_not_blamed_on_the_input(start, line, mentions):
    limit = "sys.dont_write_bytecode = True; import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    with start(f"{limit}; {COMMAND}", line) as job:
        [message] = job.communicate()[1].splitlines()
    assert (mentions in message, job.returncode, leftovers()) == (True, 1, set())


@pytest.mark.parametrize("mode", [0o600, 0o666, 0o444, 0o750])
def test_an_overwritten_file_keeps_its_permissions(tmp_path, mode):
    path = tmp_path / "model.json"
    path.touch()
    path.chmod(mode)
    tree = pltree.fit({"x": [1, 2], "y": ["a", "b"]}, "y", algorithm="cart")
    tree.save(path)
    assert (stat.S_IMODE(path.stat().st_mode), pltree.load(path)) == (mode, tree)
