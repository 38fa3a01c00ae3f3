"""Threads, signals, forks and the command."""

import multiprocessing
import os
import signal
import subprocess
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import unladen
from support import DIGITS, TESTS, assert_same

START = np.eye(64, dtype=np.float32)
MANY_STEPS = np.zeros(500_000, np.float32)


def is_busy(session):
    try:
        session.reset()
    except unladen.UsageError:
        return True
    return False


def test_threads_share_a_module(digits, seven):
    inputs = [seven * scale for scale in np.linspace(0, 1, 40, dtype=np.float32)]
    with ThreadPoolExecutor(4) as pool:
        for found, pixels in zip(pool.map(digits.run, inputs), inputs):
            assert_same(found, digits.run(pixels))


def test_other_threads_and_signal_handlers_run_during_a_call_and_ctrl_c_ends_it(exported):
    session = exported(TESTS / "lineage/long_call.pt2").session()
    expected = session.run("forward", MANY_STEPS[:3], START)
    seen = []

    def interrupt_twice():
        while not is_busy(session):
            time.sleep(0.001)
        signal.raise_signal(signal.SIGINT)
        while not seen:
            time.sleep(0.001)
        signal.raise_signal(signal.SIGINT)

    def handler(*_):
        seen.append(is_busy(session))
        if len(seen) == 2:
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGINT, handler)
    try:
        threading.Thread(target=interrupt_twice, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            session.run("forward", MANY_STEPS, START)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert seen == [True, True]
    assert_same(session.run("forward", MANY_STEPS[:3], START), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_child_uses_old_modules_and_new_ones(seven):
    unladen.export(DIGITS / "digits.pt2", "digits.pte")
    module = unladen.Module("digits.pte", threads=3)
    images = np.repeat(seven, 16, axis=0)

    def child(expected):
        assert_same(module.run(images), expected)
        module.close()
        assert_same(unladen.Module("digits.pte", threads=3).run(images), expected)

    for _ in range(5):
        process = multiprocessing.get_context("fork").Process(target=child, args=[module.run(images)], daemon=True)
        process.start()
        process.join(120)
        assert process.exitcode == 0


def test_the_command_is_installed():
    def command(*arguments):
        executable = Path(sysconfig.get_path("scripts"), "unladen")
        return subprocess.run([executable, *arguments], capture_output=True, text=True)

    assert command("--version").stdout == f"unladen {unladen.__version__}\n"
    assert command("export", DIGITS / "digits.pt2", "--output", "m.pte").returncode == 0
    assert "[7]" in command("run", "m.pte", "--input", DIGITS / "seven.safetensors").stdout
    assert command("run", "nowhere.pte").returncode == 1
    assert command("sprint").returncode == 2
