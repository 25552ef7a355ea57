"""Gradients through a solve, against those through dense ones."""

from functools import partial

import numpy as np
import pytest
from support import ROOT, run_python

import ldusolve as ldu
from ldusolve.gates import samples
from ldusolve.solver.workspace import Workspace

A = samples.tangled(12)
B, WEIGHTS = np.random.default_rng(0).standard_normal((2, 12))
DOMINANT = A.diag + 3, A.upper, A.lower, B


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax", reason="JAX is not installed")
    with jax.enable_x64():
        yield jax


def of_torch(matrix=A, **options):
    from ldusolve.adapters.torch import differentiable

    return differentiable(matrix, **options)


def of_jax(matrix=A, **options):
    from ldusolve.adapters.jax import differentiable

    return differentiable(matrix, **options)


def dense(diag, upper, lower, b):
    import jax.numpy as jnp

    M = jnp.diag(diag).at[A.owner, A.neighbour].add(upper)
    return jnp.linalg.solve(M.at[A.neighbour, A.owner].add(upper if lower is None else lower), b)


def arguments(symmetric):
    return [None if symmetric and each is A.lower else each for each in DOMINANT]


def assert_alike(jax, found, expected):
    for pair in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-9)


@pytest.mark.parametrize("symmetric", [False, True])
def test_jax_agrees_with_a_dense_solve(jax, backend, symmetric):
    def gradient(f):
        return jax.jit(jax.value_and_grad(lambda given: WEIGHTS @ f(*given) ** 2))(given)

    given = arguments(symmetric)
    assert_alike(jax, gradient(of_jax(rtol=1e-13, backend=backend)), gradient(dense))


@pytest.mark.slow
def test_jax_maps_scans_and_takes_second_derivatives(jax, monkeypatch):
    diag, upper, lower, b = DOMINANT
    scales = 1 + np.arange(6.0)[:, None]

    def results(f):
        def scanned(diag):
            return jax.lax.scan(lambda x, s: (f(s * diag, upper, lower, x), 0), b, scales)[0].sum()

        def loss(diag, b):
            return (f(diag, upper, lower, b) ** 2).sum()

        both = jax.grad(loss, (0, 1))
        return (
            jax.grad(scanned)(diag), jax.vmap(both, (None, 0))(diag, scales * b),
            jax.vmap(both, (0, None))(scales * diag, b), jax.hessian(loss)(diag, b),
        )  # fmt: skip

    made, make = [], Workspace.__init__
    monkeypatch.setattr(Workspace, "__init__", lambda *a, **k: made.append(make(*a, **k)))
    assert_alike(jax, results(of_jax(rtol=1e-13)), results(dense))
    assert len(made) == 2  # for A and for its transpose


def test_jax_keeps_float32_and_small_cotangents_and_raises(jax):
    narrow = [np.float32(each) for each in DOMINANT]
    f = of_jax(atol=1e-6)
    x, pull = jax.vjp(f, *narrow)
    small, large = (pull(np.float32(scale * WEIGHTS))[3] for scale in (1e-12, 1))
    assert x.dtype == small.dtype == np.float32
    np.testing.assert_allclose(small * 1e12, large, atol=1e-5)
    with pytest.raises(Exception, match="max_iterations"):
        jax.grad(lambda b: of_jax(max_iter=1)(*DOMINANT[:3], b).sum())(B).block_until_ready()
    with pytest.raises(ValueError, match=r"upper has shape \(12,\)"):
        f(B, B, None, B)


@pytest.mark.parametrize("symmetric", [False, True])
def test_torch_passes_gradcheck(torch, symmetric):
    given = [
        each if each is None else torch.tensor(each).requires_grad_()
        for each in arguments(symmetric)
    ]
    assert torch.autograd.gradcheck(of_torch(rtol=1e-14), given, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(of_torch(rtol=1e-14), given, fast_mode=True)


def test_a_backward_pass_has_its_own_coefficients(torch, backend):
    f, (diag, upper, lower, b) = of_torch(backend=backend), map(torch.tensor, DOMINANT)
    first = f(diag, upper, lower, b.requires_grad_())
    assert f(*(each.float() for each in (2 * diag, lower, upper, b))).dtype == torch.float32
    first.backward(torch.tensor(WEIGHTS))
    M = A.with_coefficients(*DOMINANT[:3])
    np.testing.assert_allclose(M.T @ b.grad.numpy(), WEIGHTS, atol=1e-7)


def test_a_closed_box_has_the_gradient_of_its_pseudoinverse(torch):
    box = ldu.gallery.poisson((4, 3)).matrix
    box = box.with_coefficients(box.diag - box @ np.ones(12), box.upper)
    f, b = of_torch(box), torch.tensor(B - B.mean(), requires_grad=True)
    f(torch.tensor(box.diag), torch.tensor(box.upper), None, b)[0].backward()
    np.testing.assert_allclose(b.grad, np.linalg.pinv(box.to_scipy().toarray())[0], atol=1e-7)
    with pytest.raises(ldu.ConvergenceError, match="inconsistent"):
        f(torch.tensor(box.diag), torch.tensor(box.upper), None, b + 1)


def test_options_that_would_hide_a_failure_are_refused(torch):
    for name in "check", "out", "x0", "callback", "transpose":
        with pytest.raises(ValueError, match=f"takes no {name}"):
            of_torch(**{name: None})
    with pytest.raises(TypeError, match="tol"):
        of_torch(tol=1)


def test_neither_is_imported_with_the_package():
    code = "import sys, ldusolve.cli; print({'jax', 'torch'} & set(sys.modules))"
    assert run_python(code) == "set()"


def test_a_failure_under_jit_is_nan_and_is_logged(jax, caplog):
    def total(b):
        return of_jax(max_iter=1)(*DOMINANT[:3], b).sum()

    assert np.isnan(jax.jit(total)(B))
    assert np.isnan(jax.jit(jax.grad(total))(B)).all()
    assert "gives NaN: max_iterations" in caplog.text
    for eager in total, jax.grad(total), lambda b: jax.vmap(total)(b[None]):
        with pytest.raises(jax.errors.JaxRuntimeError, match="max_iterations"):
            eager(B)


def dense_in_torch(diag, upper, lower, b):
    import torch

    owner, neighbour = (torch.tensor(ends, dtype=torch.int64) for ends in (A.owner, A.neighbour))
    M = torch.diag(diag).index_put((owner, neighbour), upper, accumulate=True)
    M = M.index_put((neighbour, owner), upper if lower is None else lower, accumulate=True)
    return torch.linalg.inv(M) @ b


@pytest.mark.parametrize("symmetric", [False, True])
def test_torchs_transforms_agree_with_a_dense_solve(torch, symmetric):
    diag, upper, lower, b = (
        each if each is None else torch.tensor(each) for each in arguments(symmetric)
    )
    scales, func = 1 + torch.arange(3.0, dtype=b.dtype)[:, None], torch.func

    def results(f):
        def solve(diag, upper, b):
            return f(diag, upper, lower, b)

        def loss(*given):
            return (solve(*given) ** 2).sum()

        given, every = (diag, upper, b), (0, 1, 2)
        return (
            func.vmap(solve, (None, None, 1))(diag, upper, (scales * b).T),
            func.vmap(func.grad(loss, every), (0, None, None))(scales * diag, upper, b),
            func.grad(lambda d: func.vmap(loss, (None, None, 0))(d, upper, scales * b).sum())(diag),
            func.jacrev(solve, every)(*given), func.jacfwd(solve, every)(*given),
            func.jvp(lambda b: solve(diag, upper, b), (b,), (diag,)), func.hessian(loss, 1)(*given),
            func.jacfwd(func.jacfwd(loss))(*given),
        )  # fmt: skip

    with torch.inference_mode():
        ours = of_torch(rtol=1e-13)
    torch.testing.assert_close(results(ours), results(dense_in_torch))


@pytest.mark.slow
def test_torch_compiles_it(torch):
    """In a process of its own, as Triton crashes once Mesa has loaded another LLVM."""
    folders = [str(ROOT / "tests"), str(ROOT / "tests/adapters")]
    run_python(f"import sys; sys.path += {folders!r}; import test_gradients as t; t.compile_it()")


def compile_it():
    import torch

    def results(f, compile):
        given = [torch.tensor(each).requires_grad_() for each in DOMINANT]
        value = compile(lambda *given: (f(*given) ** 2).sum(), fullgraph=True)(*given)
        mapped = compile(torch.func.vmap(lambda b: f(*given[:3], b)))(given[3].detach()[None])
        gradient = compile(torch.func.grad(lambda d: f(d, *map(torch.tensor, DOMINANT[1:])).sum()))
        return value, torch.autograd.grad(value, given), mapped, gradient(given[0].detach())

    compile = partial(torch.compile, backend="aot_eager")
    expected = results(dense_in_torch, lambda f, **_: f)
    torch.testing.assert_close(results(of_torch(rtol=1e-13), compile), expected)
    with pytest.raises(ldu.ConvergenceError):
        results(of_torch(max_iter=1), compile)


def block_system(mirrored):
    rng = np.random.default_rng(1)
    diag, upper, lower = (rng.normal(size=(n, 3, 3)) for n in (12, A.n_faces, A.n_faces))
    given = diag + 40 * np.eye(3), upper, None if mirrored else lower
    return A.with_coefficients(*given), [*given, rng.normal(size=36)]


@pytest.mark.parametrize("mirrored", [False, True])
def test_jax_takes_blocks(jax, mirrored):
    def reference(diag, upper, lower, b):
        M = jax.numpy.zeros((12, 12, 3, 3)).at[np.arange(12), np.arange(12)].add(diag)
        M = M.at[A.owner, A.neighbour].add(upper)
        M = M.at[A.neighbour, A.owner].add(upper.mT if lower is None else lower)
        return jax.numpy.linalg.solve(M.transpose(0, 2, 1, 3).reshape(36, 36), b)

    def gradient(f):
        return jax.jit(jax.value_and_grad(lambda given: np.arange(36) @ f(*given) ** 2))(given)

    matrix, given = block_system(mirrored)
    assert_alike(jax, gradient(of_jax(matrix, rtol=1e-13)), gradient(reference))


@pytest.mark.parametrize("mirrored", [False, True])
def test_torch_takes_blocks(torch, mirrored):
    matrix, given = block_system(mirrored)
    f = of_torch(matrix, rtol=1e-13)
    tensors = [each if each is None else torch.tensor(each, requires_grad=True) for each in given]
    np.testing.assert_allclose(matrix @ f(*tensors).detach().numpy(), given[-1], atol=1e-10)
    assert torch.autograd.gradcheck(f, tensors, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(f, tensors, check_fwd_over_rev=True, fast_mode=True)
    with pytest.raises(ValueError, match=r"diag has shape \(108,\), but must have \(12, 3, 3\)"):
        f(tensors[0].flatten(), *tensors[1:])
    with pytest.raises(ValueError, match="is complex, but must be real"):
        of_torch(matrix.to_scipy() * 1j)
