"""The choice of a granted card, and keeping it awake, with stand-ins for adapters and drivers."""

import ctypes
import shutil
import subprocess
from types import SimpleNamespace

import pytest
from support import backend_or_skip

import ldusolve as ldu
from ldusolve.backends import _share_of
from ldusolve.backends.gpu import adapters, nvidia, vulkan
from ldusolve.runtime.ranks import ALONE

# CUDA shows the T4 and then the second H100. A card's UUID repeats its letter.
DRIVER = """
#include <cstring>
extern "C" {
int held = -1;
int cuInit(int) { return 0; }
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuDeviceGet(int* card, int number) { *card = 10 + number; return 0; }
int cuDeviceGetName(char* name, int, int card) {
    strcpy(name, card == 10 ? "Tesla T4" : "H100");
    return 0;
}
int cuDeviceGetUuid(char* uuid, int card) { memset(uuid, card == 10 ? 0xcc : 0xbb, 16); return 0; }
int cuDevicePrimaryCtxRetain(void**, int card) { held = card; return 0; }
}
"""
MODELS = "H100", "H100", "Tesla T4"
UUIDS = [
    (nvidia.VENDOR, m, bytes([each] * 16)) for m, each in zip(MODELS, b"\xaa\xbb\xcc", strict=True)
]


def adapter(device, vendor_id=nvidia.VENDOR, adapter_type="DiscreteGPU", backend_type="Vulkan"):
    return SimpleNamespace(info=locals())


@pytest.fixture
def listed(monkeypatch):
    found = [*map(adapter, MODELS), adapter("H100/PCIe", 0, "Unknown", "OpenGL")]
    found.append(adapter("llvmpipe", 0x10005, "CPU"))
    monkeypatch.setattr(adapters, "_enumerate", lambda: found)
    monkeypatch.setattr(vulkan, "_cards", lambda: UUIDS)
    monkeypatch.setattr(nvidia, "_DRIVER", "no such driver")
    monkeypatch.setattr(nvidia, "_visible", nvidia._visible.__wrapped__)
    monkeypatch.delenv(nvidia.GRANT, raising=False)
    return found


@pytest.fixture
def held(listed, tmp_path, monkeypatch):
    if not shutil.which("g++"):
        pytest.skip("it needs g++")
    monkeypatch.setattr(nvidia, "_DRIVER", library := str(tmp_path / "driver.so"))
    command = ["g++", "-x", "c++", "-shared", "-fPIC", "-o", library, "-"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    return ctypes.c_int.in_dll(ctypes.CDLL(library), "held")


def chosen(wanted=None, rank=0, of=1):
    return _share_of(adapters.best_adapters(wanted), ALONE.seat._replace(number=rank, mates=of))


@pytest.mark.parametrize(
    ("granted", "expected"),
    [("1", [1, 1]), ("2, 0", [0, 2]), ("GPU-cccccccc-cc", [2, 2]), ("1,-1,0", [1, 1])],
)
def test_it_takes_a_granted_card(listed, monkeypatch, granted, expected):
    monkeypatch.setenv(nvidia.GRANT, granted)
    assert [chosen(rank=rank, of=2) for rank in range(2)] == expected
    assert (chosen(0), chosen("llvm")) == (0, 4)


@pytest.mark.parametrize("granted", ["", "-1", "7"])
def test_without_one_it_takes_only_another_vendors(listed, monkeypatch, granted):
    monkeypatch.setenv(nvidia.GRANT, granted)
    with pytest.raises(ldu.BackendError, match="grants none"):
        chosen()
    listed.insert(3, adapter("Radeon", 0x1002))
    assert chosen() == 3
    del listed[:4]
    assert chosen() == 0


def test_cudas_own_order_counts_and_that_same_card_is_held(held, listed, monkeypatch):
    def hold(number):
        nvidia.keep_awake(adapters._card(listed, number))
        return held.value

    monkeypatch.setenv(nvidia.GRANT, "0,2")
    assert [chosen(rank=rank, of=2) for rank in range(2)] == [1, 2]
    assert (hold(0), hold(4)) == (-1, -1)
    assert (hold(1), hold(2)) == (11, 10)
    monkeypatch.setenv("LDUSOLVE_KEEP_AWAKE", "0")
    assert hold(1) == 10


def test_without_uuids_a_card_is_held_by_its_model(held, listed, monkeypatch):
    monkeypatch.setattr(vulkan, "_cards", list)
    assert [nvidia.cuda_number(adapters._card(listed, n)) for n in range(3)] == [1, None, 0]


def test_vulkan_tells_the_uuid_of_a_real_adapter():
    backend_or_skip("gpu", adapter="Vulkan")
    info = adapters.list_adapters()[chosen("Vulkan")].info
    assert any(vulkan.uuids(info["vendor_id"], info["device"])[0])
