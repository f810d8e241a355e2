"""Debian's RenderDoc and Xvfb, and a reader for captures."""

import ctypes
import json
import os
import re
import subprocess
from xml.etree import ElementTree

from tools import debian


def renderdoc_environment(folder):
    """Register RenderDoc's Vulkan layer in `folder`, as its package would for the system."""
    tree = debian.unpack("renderdoccmd")
    name = "vulkan/implicit_layer.d/renderdoc_capture.json"
    manifest = json.loads(tree.path(f"usr/share/{name}").read_text())
    manifest["layer"]["library_path"] = str(tree.path(manifest["layer"]["library_path"][1:]))
    (folder / name).parent.mkdir(parents=True)
    (folder / name).write_text(json.dumps(manifest))
    libraries = tree.environment()["LD_LIBRARY_PATH"]
    variables = {"LD_LIBRARY_PATH": libraries, "XDG_DATA_HOME": str(folder), "DISPLAY": ""}
    # The validation layer would sit beneath RenderDoc, and report RenderDoc's own calls.
    return variables | {"VK_INSTANCE_LAYERS": ""}


def renderdoc_is_loaded():
    try:
        return bool(ctypes.CDLL("librenderdoc.so", os.RTLD_NOLOAD))
    except OSError:
        return False


class RenderDoc:
    """The buttons of RenderDoc's window, through the interface that it offers its own process."""

    def __init__(self, path_template):
        self.table = ctypes.POINTER(ctypes.c_void_p)()
        library = ctypes.CDLL("librenderdoc.so", os.RTLD_NOLOAD)
        assert library.RENDERDOC_GetAPI(10100, ctypes.byref(self.table)) == 1
        ctypes.CFUNCTYPE(None, ctypes.c_char_p)(self.table[11])(os.fsencode(path_template))

    def is_capturing(self):
        return bool(ctypes.CFUNCTYPE(ctypes.c_uint32)(self.table[20])())

    def capture_next_frames(self, count):
        ctypes.CFUNCTYPE(None, ctypes.c_uint32)(self.table[22])(count)


class Capture:
    """What RenderDoc itself reads in one of its files."""

    def __init__(self, path):
        tree = debian.unpack("renderdoccmd")
        xml = path.with_suffix(".xml")
        command = ["renderdoccmd", "convert", "-f", path, "-o", xml, "-c", "xml"]
        subprocess.run(command, env=tree.environment(), check=True, capture_output=True)
        # An XML reader would turn each carriage return into a line feed.
        text = xml.read_bytes().replace(b"\r", b"&#13;")
        self.calls, self.dispatches, self.names, label = [], [], set(), None
        for chunk in ElementTree.fromstring(text).iter("chunk"):
            call = chunk.get("name")
            self.calls.append(call)
            strings = [string.text for string in chunk.iter("string")]
            if call == "vkCmdBeginDebugUtilsLabelEXT":
                (label,) = strings
            elif call == "vkCmdEndDebugUtilsLabelEXT":
                label = None
            elif call == "vkCmdDispatch":
                self.dispatches.append(label)
            elif call == "vkSetDebugUtilsObjectNameEXT":
                self.names.update(strings)


def windows():
    """Return the map state of each window on this process's display."""
    environment = debian.unpack("xvfb", "x11-utils").environment()

    def ask(*words):
        return subprocess.check_output(["xwininfo", *words], env=environment, text=True)

    found = re.findall(r"^\s+(0x[0-9a-f]+) ", ask("-root", "-children"), re.MULTILINE)
    return [re.search(r"Map State: (\w+)", ask("-id", window))[1] for window in found]
