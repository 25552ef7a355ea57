"""Asks Vulkan for the cards' UUIDs, which wgpu does not tell. Both list the cards in one order."""

import ctypes
import struct
import sys
from functools import cache

_LOADER = "vulkan-1.dll" if sys.platform == "win32" else "libvulkan.so.1"
_VERSION_1_1 = 1 << 22 | 1 << 12
# The types of VkApplicationInfo, VkInstanceCreateInfo, VkPhysicalDeviceProperties2 and
# VkPhysicalDeviceIDProperties. Each structure starts with its type and a pointer to the next.
_APPLICATION, _INSTANCE, _PROPERTIES, _IDENTITY = 0, 1, 1000059001, 1000071004


def uuids(vendor: int, model: str) -> list[bytes]:
    """None at all without a loader."""
    return [uuid for *kind, uuid in _cards() if kind == [vendor, model]]


def _structure(layout: str, *fields: int) -> ctypes.Array[ctypes.c_char]:
    """With zeros after these fields, for more than any of those structures holds."""
    return ctypes.create_string_buffer(struct.pack(layout, *fields), 2048)


@cache
def _cards() -> list[tuple[int, str, bytes]]:
    try:
        loader = ctypes.CDLL(_LOADER)
        describe = loader.vkGetPhysicalDeviceProperties2
    except (OSError, AttributeError):
        return []
    application = _structure("IPPIPII", _APPLICATION, 0, 0, 0, 0, 0, _VERSION_1_1)
    request = _structure("IPIP", _INSTANCE, 0, 0, ctypes.addressof(application))
    if loader.vkCreateInstance(request, None, ctypes.byref(instance := ctypes.c_void_p())):
        return []
    handles, cards = (ctypes.c_void_p * 64)(), []
    count = ctypes.c_uint32(len(handles))
    has_failed = loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0
    for handle in handles[: 0 if has_failed else count.value]:
        identity = _structure("IP", _IDENTITY, 0)
        properties = _structure("IP", _PROPERTIES, ctypes.addressof(identity))
        describe(ctypes.c_void_p(handle), properties)
        *_, vendor, _, _, name = struct.unpack_from("IP5I256s", properties)
        model = name.partition(b"\0")[0].decode(errors="replace")
        cards.append((vendor, model, struct.unpack_from("IP16s", identity)[2]))
    loader.vkDestroyInstance(instance, None)
    return cards
