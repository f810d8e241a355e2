"""The check that includes under src/ go one way."""

import pytest

from tools import layers


@pytest.fixture
def violations(tmp_path):
    def check(files):
        for name, text in files.items():
            path = tmp_path / "src" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return layers.violations(tmp_path / "src")

    return check


def test_a_folder_may_include_what_its_dependencies_may(violations):
    files = {
        "base/error.h": "#include <string>",
        "runtime/instance.h": "",
        "runtime/instance.cpp": '#include "instance.h"\n#include "base/error.h"',
        "provider/ep.cpp": '#include <onnxruntime_c_api.h>\n#include "reprise/reprise.h"',
        "device/webgpu/api.h": "#include <webgpu.h>\n#include <wgpu.h>",
        "device/webgpu/device.cpp": '#include "device/webgpu/api.h"',
    }
    assert violations(files) == []


@pytest.mark.parametrize(
    "line", ['#include "ir/graph.h"', "  #  include <ir/graph.h>", '#include "../ir/graph.h"']
)
def test_an_upward_include_is_found_however_it_is_spelled(violations, line):
    found = violations({"ir/graph.h": "", "shape/dim.cpp": f"// Sizes.\n{line}\n"})
    assert found == ["src/shape/dim.cpp:2: shape may not include ir"]


@pytest.mark.parametrize(
    ("user", "used"), [("passes", "ops"), ("device", "ir"), ("runtime", "ops"), ("plan", "device")]
)
def test_unrelated_folders_may_not_include_each_other(violations, user, used):
    found = violations({f"{used}/a.h": "", f"{user}/b.h": f'#include "{used}/a.h"'})
    assert found == [f"src/{user}/b.h:1: {user} may not include {used}"]


@pytest.mark.parametrize(
    ("file", "header", "owner"),
    [
        ("ops/gemm.cpp", "onnxruntime_c_api.h", "provider"),
        ("device/device.h", "webgpu.h", "device/webgpu"),
        ("provider/ep.cpp", "webgpu/wgpu.h", "device/webgpu"),
        ("device/webgpu/device.cpp", "vulkan/vulkan.h", "device/vulkan"),
    ],
)
def test_each_api_has_one_user(violations, file, header, owner):
    found = violations({file: f"#include <{header}>"})
    assert found == [f"src/{file}:1: only src/{owner} may include {header}"]


def test_an_api_may_not_leak_through_headers_that_include_each_other(violations):
    found = violations(
        {
            "device/webgpu/api.h": '#include <webgpu.h>\n#include "device.h"',
            "device/webgpu/device.h": '#include "api.h"',
            "runtime/instance.cpp": '#include "device/webgpu/device.h"',
        }
    )
    assert found == [
        "src/runtime/instance.cpp: through src/device/webgpu/api.h, "
        "only src/device/webgpu may include webgpu.h"
    ]


def test_a_new_folder_must_be_given_its_place(violations):
    (found,) = violations({"utils/strings.h": ""})
    assert found.startswith("src/utils/strings.h: is in none of the folders")
