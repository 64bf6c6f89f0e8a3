"""Divergences. Each is a sum over cells of d(q, p), and they differ only in d."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from kphi_jax.core.limits import real_number
from kphi_jax.core.phi import NEGLIGIBLE, UserPhi
from kphi_jax.core.precision import float64

PAPER_PENALTY = 1e6  # the paper's stand-in for -p log 0
EmptyRule = Literal["quadratic", "paper"]


class Divergence:
    """A pytree whose one leaf is its exponent, so that a new exponent of the same form needs no new compilation."""

    statistic_factor: ClassVar[float]  # the test statistic is this times n times the divergence
    _exponent: Any
    _form: Any

    def __init_subclass__(cls) -> None:
        def unflatten(form: Any, leaves: Any) -> "Divergence":
            divergence = object.__new__(cls)
            divergence._form, (divergence._exponent,) = form, leaves
            return divergence

        jax.tree_util.register_pytree_node(cls, lambda self: ((self._exponent,), self._form), unflatten)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Divergence) and (self._form, self._exponent) == (other._form, other._exponent)

    def __hash__(self) -> int:
        return hash((self._form, self._exponent))

    @property
    def empty_rule(self) -> EmptyRule | None:
        """The rule that stands in for an empty cell's infinite term; None if that term is finite."""
        raise NotImplementedError

    @property
    def steep_at_empty(self) -> bool:
        """Whether the estimate responds without bound to the first observation in an empty cell."""
        raise NotImplementedError

    @property
    def leaps_at_empty(self) -> bool:
        """Whether an empty cell's term can be far above that of a cell with one observation, as for τ just above 1."""
        return self.steep_at_empty and self.empty_rule != "quadratic"

    @property
    def efficient(self) -> bool:
        """Whether it agrees with maximum likelihood to second order around a perfect fit."""
        return isinstance(self, CressieRead) or self._form[0] == "log"

    def terms(self, q: Array, p: Array) -> Array:
        """d(q, p) for each cell, without `penalties`. Its derivatives stay finite where q or p is 0."""
        raise NotImplementedError

    def penalties(self, q: Any, p: Any) -> Any:
        """The constant of the paper's empty-cell rule. It is kept from the solver, whose digits it would swamp."""
        return PAPER_PENALTY * ((q == 0) & (p > NEGLIGIBLE)) if self.empty_rule == "paper" else 0.0

    def __call__(self, q: ArrayLike, p: ArrayLike) -> Any:
        """The divergence of frequencies q from probabilities p, summed over the last axis.

        >>> float(KPhi(2)([0.75, 0.25], [0.5, 0.5]))
        0.125
        """
        if any(isinstance(one, jax.core.Tracer) for one in (q, p)):
            return _total(self, jnp.asarray(q), jnp.asarray(p))
        q, p = np.atleast_1d(np.asarray(q, float), np.asarray(p, float))
        if q.shape[-1] != p.shape[-1]:
            raise ValueError(f"q has {q.shape[-1]} cells, but p has {p.shape[-1]}")
        if (q < 0).any() or (p < 0).any():
            raise ValueError("q and p must not be negative")
        with float64():
            return np.asarray(_total(self, q, p))[()]


@jax.jit
def _total(divergence: Divergence, q: Array, p: Array) -> Array:
    return jnp.sum(jnp.where(jnp.isnan(q + p), jnp.nan, divergence.terms(q, p) + divergence.penalties(q, p)), axis=-1)


def check_divergence(name: str, given: object) -> Divergence:
    if not isinstance(given, Divergence):
        raise TypeError(f"{name} must be a divergence such as KPhi(2), CressieRead(1) or ML(), not {given!r}")
    return given


class KPhi(Divergence):
    """K(q, p) = Σ (q − p)(v(q) − v(p)), with v(x) = (x^(τ−1) − 1)/(τ − 1), or log x at τ = 1.

    For τ ≤ 1 an empty cell would make K infinite. It then adds p² v′(p) = p^τ, its second-order approximation.
    `empty="paper"` uses the paper's 10⁶ + p v(p) instead, which draws the fit into empty cells.
    """

    statistic_factor = 1.0

    def __init__(self, tau: float, *, empty: EmptyRule = "quadratic") -> None:
        tau = real_number("tau", tau)
        if not 0 < tau < math.inf:
            raise ValueError(f"tau must be positive and finite, not {tau:g}")
        # Close to τ = 1, a difference of powers would cancel.
        shape = {1: "log", 1.5: "root", 2: "linear"}.get(tau, "near log" if abs(tau - 1) < 0.05 else "power")
        self._exponent, self._form = tau, (shape, _rule(empty, needed=tau <= 1), tau < 2)

    @classmethod
    def from_phi(cls, phi: Callable[[Array], Array], *, empty: EmptyRule = "quadratic") -> "KPhi":
        """K_φ for your own φ: a JAX function on (0, 1] for which φ(x)/x is strictly increasing.

        >>> float(KPhi.from_phi(lambda x: x**2)([0.75, 0.25], [0.5, 0.5]))
        0.125
        """
        divergence, shape = object.__new__(cls), UserPhi(phi)
        rule = _rule(empty, needed=shape.at_zero == -math.inf)
        divergence._exponent, divergence._form = None, (shape, rule, not shape.smooth_at_zero)
        return divergence

    @property
    def tau(self) -> float | None:
        return self._exponent

    @property
    def empty_rule(self) -> EmptyRule | None:
        return self._form[1]

    @property
    def steep_at_empty(self) -> bool:
        return self._form[2]

    def __repr__(self) -> str:
        rule = ", empty='paper'" if self.empty_rule == "paper" else ""
        return f"KPhi.from_phi({self._form[0].name}{rule})" if self.tau is None else f"KPhi({self.tau:g}{rule})"

    def terms(self, q: Array, p: Array) -> Array:
        if self._form[0] == "linear":
            return (q - p) ** 2
        seen, possible = q > NEGLIGIBLE, p > NEGLIGIBLE
        safe_q, safe_p = jnp.where(seen, q, 1.0), jnp.where(possible, p, 1.0)
        at_q, at_p = self._v(safe_q), self._v(safe_p)
        if self.empty_rule is None:
            at_zero = self._v_at_zero()
            return (q - p) * (jnp.where(seen, at_q, at_zero) - jnp.where(possible, at_p, at_zero))
        if self.empty_rule == "paper":
            empty = safe_p * (at_p - (0 if self.tau is None else self._v(jnp.ones(()))))
        else:
            empty = self._quadratic(safe_p)
        return jnp.where(possible, jnp.where(seen, (q - p) * (at_q - at_p), empty), jnp.where(seen, jnp.inf, 0.0))

    def _v(self, x: Array) -> Array:
        """φ(x)/x up to a constant, which K does not feel."""
        match self._form[0]:
            case "log":
                return jnp.log(x)
            case "root":
                return 2 * jnp.sqrt(x)
            case "near log":
                return _expm1((self._exponent - 1) * jnp.log(x)) * (1 / (self._exponent - 1))
            case "power":
                return jnp.exp((self._exponent - 1) * jnp.log(x)) * (1 / (self._exponent - 1))
        return self._form[0].v(x)

    def _v_at_zero(self) -> Any:
        if self.tau is None:
            return self._form[0].at_zero
        return -1 / (self._exponent - 1) if self._form[0] == "near log" else 0.0

    def _quadratic(self, p: Array) -> Array:
        if self.tau is None:
            return p * jax.jvp(self._v, (p,), (p,))[1]
        return p if self._form[0] == "log" else jnp.exp(self._exponent * jnp.log(p))


def _rule(empty: EmptyRule, needed: bool) -> EmptyRule | None:
    if empty not in ("quadratic", "paper"):
        raise ValueError(f"empty must be 'quadratic' or 'paper', not {empty!r}")
    return empty if needed else None


class CressieRead(Divergence):
    """The power divergence Σ q((q/p)^λ − 1) / (λ(λ + 1)). Its statistic 2nD is G² at λ = 0 and Pearson's X² at 1.

    For λ ≤ −1 an empty cell would make it infinite, and adds its Pearson term instead.
    """

    statistic_factor = 2.0

    def __init__(self, power: float) -> None:
        power = real_number("power", power)
        if not math.isfinite(power):
            raise ValueError(f"power must be finite, not {power}")
        shape = {0.0: "likelihood", 1.0: "pearson", -1.0: "likelihood"}.get(power, "power")
        # d at λ is d at −1 − λ with q and p exchanged. That form does not cancel near λ = −1.
        self._exponent, self._form = power, (shape, power < -0.5, power <= -1, power >= 0)

    @property
    def power(self) -> float:
        return self._exponent

    @property
    def empty_rule(self) -> EmptyRule | None:
        return "quadratic" if self._form[2] else None

    @property
    def steep_at_empty(self) -> bool:
        return not self._form[3]

    def __repr__(self) -> str:
        return f"CressieRead({self.power:g})"

    def terms(self, q: Array, p: Array) -> Array:
        shape, exchanged, _, needs_support = self._form
        power = self._exponent
        seen, possible = q > NEGLIGIBLE, p > NEGLIGIBLE
        a, b = jnp.where(seen, q, 1.0), jnp.where(possible, p, 1.0)
        a, b, order = (b, a, -1 - power) if exchanged else (a, b, power)
        if shape == "pearson":
            regular = (a - b) ** 2 / b * 0.5
        elif shape == "likelihood":
            regular = a * _log_ratio(a, b) - (a - b)
        else:
            regular = (a * _expm1(order * _log_ratio(a, b)) * (1 / order) - (a - b)) * (1 / (order + 1))
        empty = p * (0.5 if self.empty_rule else 1 / (power + 1))
        impossible = jnp.inf if needs_support else q * (-1 / power)
        return jnp.where(seen, jnp.where(possible, regular, impossible), empty)


class ML(CressieRead):
    """Maximum likelihood, which is `CressieRead(0)`. Its statistic is G²."""

    def __init__(self) -> None:
        super().__init__(0)

    def __repr__(self) -> str:
        return "ML()"


@jax.custom_jvp
def _log_ratio(a: Array, b: Array) -> Array:
    """log(a / b), to full relative accuracy when a is close to b, as it is for large n."""
    size = jnp.log1p(jnp.abs(a - b) / jnp.minimum(a, b))
    return jnp.where(a > b, size, -size)


_log_ratio.defjvps(lambda da, _, a, b: da / a, lambda db, _, a, b: -db / b)

_expm1 = jax.custom_jvp(jnp.expm1)
_expm1.defjvps(lambda dx, _, x: dx * jnp.exp(x))  # JAX's own rule adds 1 to the value, which cancels near -1
