"""`jax.jit`, on arrays that are already JAX's."""

import jax
import jax.numpy as jnp
import jax.scipy.special

from benchmarks.engines import Engine, Namespace

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")


def _top_k(x, k):
    values, places = jax.lax.top_k(x, k)
    return values, places.astype(jnp.int64)


def _scatter(x, indices, values, op):
    return getattr(x.at[indices], op)(values)


_namespace = Namespace(jnp, cumulative_max=jax.lax.cummax, erf=jax.scipy.special.erf, top_k=_top_k, scatter=_scatter)


def _compile(formula):
    compiled = jax.jit(_namespace.bind(formula))
    return lambda *inputs: jax.block_until_ready(compiled(*inputs))


def _place(array):
    return jax.device_put(array).block_until_ready()


ENGINE = Engine(_compile, _place, array=_place)
