"""What `./dev wheel` makes for each system, read as that system's loader would."""

import functools
import hashlib
import os
import re
import struct
import subprocess
import sys
import zipfile

import lief
import pytest

from tools import rust, wheels
from tools.process import ROOT

PACKAGE = "onnxruntime_ep_reprise"
DECLARED = re.findall(r" (Reprise\w+)\(", (ROOT / "include/reprise/reprise.h").read_text())
ENTRY_POINTS = {"CreateEpFactories", "ReleaseEpFactory", *DECLARED}
each_platform = pytest.mark.parametrize("platform", wheels.PLATFORMS.values(), ids=lambda p: p.name)


@functools.cache
def wheel_of(platform):
    return platform.build()


def files_of(platform, folder):
    with zipfile.ZipFile(wheel_of(platform)) as archive:
        inside = re.compile(rf"{PACKAGE}/{folder}/([^/]+)")
        found = filter(None, map(inside.fullmatch, archive.namelist()))
        return {match[1]: archive.read(match[0]) for match in found}


def libraries_of(platform):
    files = files_of(platform, "lib")
    return {name: files[name] for name in files if name.endswith((".so", ".dll", ".dylib"))}


@each_platform
def test_it_is_small_and_for_every_python(platform):
    wheel = wheel_of(platform)
    assert wheel.stat().st_size < (35e6 if platform == wheels.WINDOWS else 25e6)
    with zipfile.ZipFile(wheel) as archive:
        (facts,) = (name for name in archive.namelist() if name.endswith("/WHEEL"))
        assert f"Tag: py3-none-{platform.tag}\n" in archive.read(facts).decode()


@each_platform
def test_what_it_bundles_has_its_licence(platform):
    texts = {name: text.decode() for name, text in files_of(platform, "licenses").items()}
    notice = texts.pop("NOTICE.txt")
    assert texts.keys() <= set(re.findall(r"[\w.+-]+\.(?:txt|yml)", notice))
    assert ("dxc.txt" in texts) == ("dxcompiler.dll" in libraries_of(platform))
    (wgpu,) = (content for name, content in libraries_of(platform).items() if "wgpu" in name)
    # Rust keeps the paths of its sources, for the messages of panics.
    source = r"(?:crates\.io-\w+|rust[/\\]deps)[/\\]([\w-]+?)-\d+\."
    crates = set(re.findall(source, wgpu.decode("latin-1")))
    listed = re.findall(r"package_name: (\S+)", texts["wgpu-native-crates.yml"])
    assert "naga" in crates
    assert not crates - {*listed, *re.findall(r"[\w-]+", notice)}


@pytest.mark.parametrize(
    ("platform", "processor"), [(wheels.LINUX, "X86_64"), (wheels.ARM, "AARCH64")]
)
def test_linux_needs_only_an_old_c_library(platform, processor):
    libraries = {name: lief.ELF.parse(content) for name, content in libraries_of(platform).items()}
    assert libraries.keys() == {f"lib{PACKAGE}.so", "libwgpu_native.so"}
    for library in libraries.values():
        assert library.header.machine_type.name == processor
        for needed in library.libraries:
            assert re.match(r"lib(c|m|dl|pthread|rt|gcc_s)\.so|ld-linux", needed)
        versions = re.findall(r"GLIBC_2\.(\d+)", " ".join(map(str, library.symbols_version)))
        assert max(map(int, versions)) <= 28
    assert {each.name for each in libraries[f"lib{PACKAGE}.so"].exported_symbols} == ENTRY_POINTS


def test_the_linux_wheel_passes_the_self_test(tmp_path):
    with zipfile.ZipFile(wheel_of(wheels.LINUX)) as archive:
        archive.extractall(tmp_path)
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "REPRISE_LIBRARY": ""}
    command = [sys.executable, "-m", PACKAGE, "check"]
    assert "reprise      0." in subprocess.check_output(command, env=environment, text=True)


def test_windows_needs_only_what_the_system_has():
    libraries = libraries_of(wheels.WINDOWS)
    assert libraries.keys() == {f"{PACKAGE}.dll", "wgpu_native.dll", "dxcompiler.dll"}
    ours = lief.PE.parse(libraries[f"{PACKAGE}.dll"])
    assert {entry.name for entry in ours.get_export().entries} == ENTRY_POINTS
    for needed in ours.libraries:
        assert re.fullmatch(r"(?i)(kernel32|user32|advapi32|ntdll|api-ms-win-.*)\.dll", needed)


def unsigned_pages(content):
    """The pages whose hashes are not those of the signature's code directory."""
    signature = lief.MachO.parse(content).at(0).code_signature
    blob = content[signature.data_offset :][: signature.data_size]
    magic, _, _, slot, start = struct.unpack_from(">5I", blob)
    assert (magic, slot) == (0xFADE0CC0, 0)
    fields = struct.unpack_from(">9I4B", blob, start)
    magic, _, _, _, hashes, _, _, pages, limit, size, kind, _, page_bits = fields
    assert (magic, size, kind, limit) == (0xFADE0C02, 32, 2, signature.data_offset)
    assert pages == -(-limit >> page_bits)
    return [
        page
        for page in range(pages)
        if hashlib.sha256(content[:limit][page << page_bits : page + 1 << page_bits]).digest()
        != blob[start + hashes + 32 * page :][:32]
    ]


def test_macos_gets_signed_libraries_for_the_oldest_system_of_ort():
    libraries = libraries_of(wheels.MACOS)
    assert libraries.keys() == {f"lib{PACKAGE}.dylib", "libwgpu_native.dylib"}
    for name, content in libraries.items():
        whole = lief.MachO.parse(content)
        library = whole.at(0)
        assert library.header.cpu_type.name == "ARM64"
        assert library.build_version.minos <= [14, 0, 0]
        loads = [each for each in library.libraries if each.command.name != "ID_DYLIB"]
        assert all(each.name.startswith(("/usr/lib/", "/System/Library/")) for each in loads)
        assert unsigned_pages(content) == []
        if PACKAGE in name:
            exported = {each.name[1:]: each for each in library.exported_symbols}
            # Zig's linker cannot hide its own two marks, nor the C++ library's `new` and `delete`.
            allocators = {name for name in exported if re.match(r"_Z(nw|na|dl|da)", name)}
            assert (
                exported.keys() - allocators - {"_mh_dylib_header", "__dso_handle"} == ENTRY_POINTS
            )
            weak = lief.MachO.ExportInfo.FLAGS.WEAK_DEFINITION
            assert all(weak in exported[name].export_info.flags_list for name in allocators)
            middle = len(content) // 2
            spoilt = content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]
            assert len(unsigned_pages(spoilt)) == 1


def test_every_kernel_family_translates_to_metals_language(tmp_path):
    files = rust.every_family(tmp_path, "apple")
    assert {"map", "matmul", "attention", "suppress"} <= {file.name.split(".")[0] for file in files}
    for wgsl in files:
        # macOS 14 has version 3.1.
        metal = rust.translate(wgsl, ".metal", "--metal-version", "3.1").read_text()
        assert "kernel void main_" in metal
