"""Pure JAX for one data set. `estimate`, `influence` and `resample` may be jitted, vmapped and differentiated."""

from kphi_jax.core.pure import Estimate, estimate, influence, resample

__all__ = ["Estimate", "estimate", "influence", "resample"]
