"""Keeping a card awake, against a stand-in for NVIDIA's driver."""

import ctypes
import shutil
import subprocess

import pytest

from ldusolve.backends.gpu import clock

DRIVER = """
#include <cstring>
extern "C" {
int held = -1;
int cuInit(int) { return 0; }
int cuDeviceGetCount(int* count) { *count = 3; return 0; }
int cuDeviceGet(int* card, int number) { *card = 10 + number; return 0; }
int cuDeviceGetName(char* name, int, int card) {
    strcpy(name, card == 10 ? "NVIDIA A" : "NVIDIA B");
    return 0;
}
int cuDevicePrimaryCtxRetain(void**, int card) { held = card; return 0; }
}
"""


def test_only_our_own_card_is_held_and_only_if_wanted(tmp_path, monkeypatch):
    if not shutil.which("g++"):
        pytest.skip("it needs g++")
    monkeypatch.setattr(clock, "_DRIVER", library := str(tmp_path / "driver.so"))
    keep_awake = clock.keep_awake.__wrapped__
    keep_awake("NVIDIA B", 1)  # there is no driver yet
    command = ["g++", "-x", "c++", "-shared", "-fPIC", "-o", library, "-"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    held = ctypes.c_int.in_dll(ctypes.CDLL(library), "held")

    for card, setting in (("NVIDIA B", 1), "0"), (("NVIDIA C", 0), ""), (("NVIDIA A", 1), ""):
        monkeypatch.setenv("LDUSOLVE_KEEP_AWAKE", setting)
        keep_awake(*card)
        assert held.value == -1
    keep_awake("NVIDIA B", 1)
    assert held.value == 12
