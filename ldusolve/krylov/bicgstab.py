"""BiCGStab (van der Vorst, 1992), preconditioned from the right."""

import numpy as np

from ..program.recorder import Recorder
from ..program.registers import Variables
from .method import Norm, Recurrence
from .monitor import IterationControl


class BiCGStab(Recurrence):
    """It halts when it breaks down. Its caller then restarts it, with a new shadow residual."""

    def allocate(self) -> None:
        self.shadow, self.p, self.v, self.z, self.t = self.workspace(5)
        self.scalars = self.engine.variables(3)
        self.epsilon, self.rho, self.resolution = (self.scalars[index] for index in range(3))

    def constants(self, control: IterationControl) -> tuple[Variables, list[float]]:
        return self.scalars, [float(np.finfo(self.engine.dtype).eps)]

    def start(self, k: Recorder) -> None:
        k.clear(self.x)
        k.assign(self.p, self.r)
        k.assign(self.shadow, self.r)
        k.store(self.rho, k.dot(self.shadow, self.shadow))
        k.store(self.resolution, k.load(self.epsilon) * k.norm_l2(self.shadow))

    def step(self, k: Recorder, norm: Norm) -> None:
        A, M, x, r, shadow = self.A, self.M.steady(), self.x, self.r, self.shadow
        p, v, z, t = self.p, self.v, self.z, self.t
        self.monitor.count(k)

        M.apply(k, z, p)
        A.apply(k, v, z)
        sigma = k.dot(shadow, v)
        alpha = k.load(self.rho) / sigma
        k.assign(x, x + alpha * z)
        k.assign(r, r - alpha * v)
        self.monitor.check(k, norm(k, r))

        M.apply(k, z, r)
        A.apply(k, t, z)
        omega = k.dot(t, r) / k.dot(t, t)
        k.assign(x, x + omega * z)
        k.assign(r, r - omega * t)
        rho = k.dot(shadow, r)
        self.monitor.check(k, norm(k, r))

        # A breakdown: r is orthogonal to the shadow residual, to rounding, or a step was 0.
        cosine = rho / k.norm_l2(r) / k.load(self.resolution)
        self.monitor.halt_if(k, cosine * cosine, k.one)
        gamma = rho / sigma
        beta = gamma / omega
        self.monitor.halt_if(k, beta * beta, k.zero)
        k.store(self.rho, rho)
        k.assign(p, r + beta * p - gamma * v)
