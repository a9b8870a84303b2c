"""Many independent runs along one delay sequence, as a researcher would vectorise them.

Every gradient is delayed: s(n) = n // 2. The objective is evaluated every 100 updates.
Prints coordinate updates per second (runs x updates x dimension), compilation left out.
"""

import argparse
import json
import time

import numpy as np
from workload import CURVATURE, start, step_size

EVERY = 100


def value(x):
    return (CURVATURE * (x[..., 1:] - x[..., :-1] ** 2) ** 2 + (1 - x[..., :-1]) ** 2).sum(-1)


def with_numpy(args):
    from concurrent.futures import ThreadPoolExecutor

    def block(seed):
        rng = np.random.Generator(np.random.SFC64(seed))
        history = np.empty((args.updates // 2 + 1, args.width, args.dim), args.dtype)
        history[0] = start(args.dim)
        y, values = history[0].copy(), []
        for n in range(args.updates):
            x = history[n // 2]
            g = rng.standard_normal(x.shape, dtype=args.dtype)
            gap = x[:, 1:] - x[:, :-1] ** 2
            g[:, :-1] -= 4 * CURVATURE * x[:, :-1] * gap + 2 * (1 - x[:, :-1])
            g[:, 1:] += 2 * CURVATURE * gap
            y -= step_size(n + 1) * g
            if n + 1 < len(history):
                y.clip(0, 2, out=history[n + 1])
            if (n + 1) % EVERY == 0:
                values.append(value(y.clip(0, 2)))
        return values[-1]

    seeds = range(args.runs // args.width)
    return lambda: np.concatenate(list(ThreadPoolExecutor(2).map(block, seeds)))


def with_jax(args):
    from concurrent.futures import ThreadPoolExecutor

    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", args.dtype == "float64")
    steps = jnp.array([step_size(n + 1) for n in range(args.updates)], args.dtype)
    x0 = jnp.array(start(args.dim), args.dtype)
    kept = args.updates // 2 + 1

    def run(key):
        def update(n, carry):
            y, history, x = carry
            g = jax.grad(value)(x) + jax.random.normal(jax.random.fold_in(key, n), x.shape, x.dtype)
            y = y - steps[n] * g
            history = history.at[jnp.minimum(n + 1, kept)].set(y.clip(0, 2))
            return y, history, history[(n + 1) // 2]

        def epoch(carry, first):
            carry = jax.lax.fori_loop(0, EVERY, lambda i, c: update(first + i, c), carry)
            return carry, value(carry[0].clip(0, 2))

        history = jnp.zeros((kept + 1, args.dim), args.dtype).at[0].set(x0)
        return jax.lax.scan(epoch, (x0, history, x0), jnp.arange(0, args.updates, EVERY))[1][-1]

    block = jax.jit(jax.vmap(run))
    keys = jax.random.split(jax.random.key(0), args.runs).reshape(-1, args.width)
    block(keys[0]).block_until_ready()
    return lambda: np.concatenate(
        list(ThreadPoolExecutor(2).map(lambda k: np.asarray(block(k)), list(keys)))
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("peer", choices=["numpy", "jax"])
    parser.add_argument("--dim", type=int, default=1001)
    parser.add_argument("--updates", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=256, help="a multiple of the width")
    parser.add_argument("--width", type=int, default=16, help="runs in one vectorised block")
    parser.add_argument("--dtype", choices=["float64", "float32"], default="float64")
    args = parser.parse_args()
    job = {"numpy": with_numpy, "jax": with_jax}[args.peer](args)
    began = time.perf_counter()
    final = job()
    rate = args.runs * args.updates * args.dim / (time.perf_counter() - began)
    print(
        json.dumps({**vars(args), "mean_value": float(final.mean()), "coords_per_s": round(rate)})
    )
