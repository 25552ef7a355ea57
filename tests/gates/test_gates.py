"""Every backend passes the parity gates, and a planted error fails them."""

import importlib.util
import itertools
import json
import re

import numpy as np
import pytest
from support import (
    CASES,
    GPU_BACKENDS,
    backend_or_skip,
    device_of,
    float64_gpu,
    gpu_with_limits,
    run_python,
)

from ldusolve.backends import Backend
from ldusolve.backends.cpu.engine import CpuEngine
from ldusolve.backends.gpu import binder, shaders
from ldusolve.gates import samples
from ldusolve.gates.parity import (
    Gates,
    all_checks,
    block_checks,
    graph_checks,
    kernel_checks,
    set_up_checks,
    smoothed_checks,
    solve_check,
    survey_checks,
)
from ldusolve.runtime.team import Team

REALS = {  # of the kernels that compute in another type than float32
    "minplus": [np.uint32],
    "peaks": [np.uint32],
    "reduce": [np.float32, np.uint32],
    "segmented_reduce": [np.float32, np.uint32],
}
SMALL = kernel_checks({"tangled": samples.tangled(300)})
SMALL |= survey_checks({"uneven": samples.uneven(300)})
SMALL |= block_checks({"blocks": samples.with_blocks(100, 3)})
SMALL |= smoothed_checks({"blocks": samples.with_blocks(100, 3)})
SMALL_GRAPH = graph_checks({"tangled": samples.tangled(300)})
SMALL_SET_UP = set_up_checks({"starry": samples.starry(900), "box": samples.boxed((43, 9, 7))})
SHADERS = {
    file.relative_to(shaders.FOLDER).with_suffix("").as_posix(): file
    for file in shaders.FOLDER.rglob("*.wgsl")
}


@pytest.fixture(scope="module")
def gates():
    return Gates(all_checks(samples.matrices(CASES.glob("*.npz"))))


def failures(gates, backend):
    return [gate for gate in gates.run(backend) if not gate.passed]


@pytest.mark.parametrize(
    "name",
    ["serial", "parallel", *(pytest.param(name, marks=pytest.mark.slow) for name in GPU_BACKENDS)],
)
def test_every_backend_passes(gates, name):
    assert not failures(gates, backend_or_skip(name))


@pytest.mark.slow
def test_an_adapter_without_float64_passes():
    gates = Gates(SMALL | SMALL_GRAPH | {"solves": solve_check})  # gpu-f32 has had the rest
    backend = backend_or_skip("gpu", adapter="OpenGL")
    assert backend.name == "gpu-f32"
    assert not failures(gates, backend)


@pytest.mark.slow
def test_any_number_of_threads_gives_serials_bits():
    code = """
        import ldusolve as ldu
        from ldusolve.gates import samples
        from ldusolve.gates.parity import Gates, block_checks, kernel_checks, solve_check
        checks = kernel_checks({"tangled": samples.tangled(samples.THREADED_SIZE)})
        checks |= block_checks({"blocks": samples.with_blocks(20_000, 3)})
        gates = Gates(checks | {"solves": solve_check})
        for threads in 3, 7:
            backend = ldu.get_backend("parallel", threads=threads)
            print(backend, all(gate.passed for gate in gates.run(backend)))
    """
    assert run_python(code, NUMBA_NUM_THREADS="7").splitlines() == [
        "parallel (up to 3 threads) True",
        "parallel (up to 7 threads) True",
    ]


def test_every_shader_is_gated_within_webgpus_least_limits(monkeypatch):
    float64_gpu()
    read, used = shaders._read, set()
    monkeypatch.setattr(shaders, "_read", lambda name: used.add(name) or read(name))
    limits = {
        "max-storage-buffers-per-shader-stage": 8,
        "max-compute-workgroup-storage-size": 16384,
        "max-compute-invocations-per-workgroup": 256,
    }
    assert not failures(Gates(SMALL | SMALL_GRAPH), gpu_with_limits(limits))
    assert not failures(Gates(SMALL | SMALL_SET_UP), gpu_with_limits())  # these need more arrays
    assert used == set(SHADERS)


@pytest.mark.slow
def test_arrays_in_several_bindings_pass():
    float64_gpu()
    A = samples.tangled(4200)
    gates = Gates(
        kernel_checks({"tangled": A})
        | graph_checks({"tangled": A})
        | block_checks({"blocks": samples.with_blocks(400, 3)})
        | smoothed_checks({"tangled": A})
    )
    backend = gpu_with_limits({"max-storage-buffer-binding-size": 2**17})
    assert not failures(gates, backend)
    assert any("values" in dict(key[2:]) for key in device_of(backend)._pipelines)


def test_no_shader_stores_to_a_vectors_component_by_index():
    """DX12's compiler FXC refuses that."""

    def stores(code):
        vectors = re.findall(r"var (\w+)(?::| =) vec", code)
        return [name for name in vectors if re.search(rf"\b{name}\[\D[^]]*\] [-+*]?= ", code)]

    assert stores("var four = vec4(0u); four[k] = 1u;") == ["four"]
    assert {
        name: found for name, file in SHADERS.items() if (found := stores(file.read_text()))
    } == {}


def test_dawn_takes_every_variant_of_every_shader(monkeypatch, tmp_path):
    """Its compiler, Tint, is stricter than wgpu's. It has no f64, so that becomes f32."""
    if not importlib.util.find_spec("wgpudawn"):
        pytest.skip("wgpudawn is not installed")
    variants = []
    for kernel, file in SHADERS.items():
        if "// uses:" in file.read_text():
            for real in REALS.get(kernel, [np.float32]):
                aliases = dict.fromkeys(["Real", "Wide", "Out", "Scalar"], real) | {
                    "K": 3,
                    "H": 6,
                    "W": 3,
                }
                aliases |= {"Real": np.float32} if kernel == "peaks" else {}
                variants.append(whole := shaders.source(kernel, aliases, {}))
                arrays = re.findall(r"var<storage.*> (\w+): array<[^,]*>;", whole)
                variants += [shaders.source(kernel, aliases, {name: 2}) for name in arrays]
                if "own_column =" in whole:
                    variants.append(shaders.source(kernel, aliases, {}, binder._OWN))
    racy = """@compute @workgroup_size(2) fn main(@builtin(local_invocation_index) lane: u32) {
        if lane == 0u { workgroupBarrier(); } }"""
    (tmp_path / "shaders.json").write_text(json.dumps([*variants, racy]))
    code = """
        import json, os, wgpudawn
        device = wgpudawn.gpu.request_adapter_sync().request_device_sync()
        for number, code in enumerate(json.load(open(os.environ["SHADERS"]))):
            try:
                device.create_shader_module(code=code)
            except wgpudawn.GPUError as error:
                print(number, *str(error).split()[:90])
    """
    refused = run_python(code, SHADERS=str(tmp_path / "shaders.json"), WGPU_BACKEND_TYPE="Null")
    assert refused.startswith(f"{len(variants)} "), refused
    assert "uniform control flow" in refused


@pytest.mark.parametrize(
    ("right", "wrong", "kernel"),
    [
        ("Wide(damping) * result", "Wide(damping) * result * Wide(1.0001)", "relax"),
        ("vec4(row.width));", "vec4(row.width - 1u));", "spmv"),
        ("width > 0u", "width > 1u", "dot"),
        ("own += shares[other];", "own += shares[lane];", "invert"),
        ("CUT, face.y ==", "CUT, face.y !=", "survey: flags"),
    ],
)
def test_a_planted_error_in_a_shader_fails(monkeypatch, right, wrong, kernel):
    read = shaders._read
    monkeypatch.setattr(shaders, "_read", lambda name: read(name).replace(right, wrong))
    assert kernel in {gate.kernel for gate in failures(Gates(SMALL), gpu_with_limits())}


@pytest.mark.parametrize(
    ("right", "wrong", "kernel"),
    [
        ("higher = min(higher, other);", "higher = other;", "set-up: choose"),
        ("strength += new_strengths[place];", "", "set-up: contract"),
        ("end, before.x);", "end, before.y);", "set-up: scan"),
    ],
)
def test_a_planted_error_in_the_set_up_fails(monkeypatch, right, wrong, kernel):
    read = shaders._read
    monkeypatch.setattr(shaders, "_read", lambda name: read(name).replace(right, wrong))
    assert kernel in {gate.kernel for gate in failures(Gates(SMALL_SET_UP), gpu_with_limits())}


@pytest.mark.parametrize(
    ("name", "errors", "fault"),
    [
        ("parallel", [2.0**-52], "largest"),
        ("serial", [1e-12], "largest"),
        ("gpu", [0, 0, 1e-15], "repeat"),
    ],
)
def test_a_planted_error_on_the_cpu_fails(name, errors, fault):
    planted = itertools.cycle(errors)

    class Faulty(CpuEngine):
        def read_into(self, array, vector, *, scale=1.0):
            super().read_into(array, vector, scale=scale * (1 + next(planted)))

    failed = failures(Gates(SMALL), Backend(name, "faulty", lambda: Faulty(Team())))
    assert any(g.largest > g.limit if fault == "largest" else not g.repeats for g in failed)
