"""Conjugate gradients (Hestenes and Stiefel, 1952), for symmetric matrices of either sign."""

from ..program.recorder import Recorder
from ..program.registers import Variables
from .method import Norm, Recurrence
from .monitor import IterationControl


class ConjugateGradients(Recurrence):
    """With a preconditioner that varies, this is flexible CG (Notay, 2000)."""

    def allocate(self) -> None:
        self.z, self.p, self.q = self.workspace(3)
        self.last = self.engine.variables(2)  # the last iteration's rho and curvature
        self.least_step = self.engine.variables(1)

    def constants(self, control: IterationControl) -> tuple[Variables, list[float]]:
        # A step against the direction shows that the matrix, or M, is indefinite.
        return self.least_step, [0 if control.definite else -1e38]

    def start(self, k: Recorder) -> None:
        for vector in self.x, self.p, self.q:
            k.clear(vector)
        k.store(self.last[0], k.one)
        k.store(self.last[1], k.one)

    def step(self, k: Recorder, norm: Norm) -> None:
        A, M, x, r, z, p, q = self.A, self.M, self.x, self.r, self.z, self.p, self.q
        last_rho, last_curvature = k.load(self.last[0]), k.load(self.last[1])
        self.monitor.count(k)

        M.apply(k, z, r)
        rho = k.dot(z, r)
        beta = k.zero - k.dot(z, q) / last_curvature if M.varies else rho / last_rho
        k.assign(p, z + beta * p)

        A.apply(k, q, p)
        curvature = k.dot(p, q)
        alpha = rho / curvature
        k.store(self.last[0], rho)
        k.store(self.last[1], curvature)
        k.assign(x, x + alpha * p)
        k.assign(r, r - alpha * q)

        self.monitor.check(k, norm(k, r))
        self.monitor.halt_if(k, alpha * alpha, k.zero)
        self.monitor.halt_if(k, alpha, k.load(self.least_step[0]))
