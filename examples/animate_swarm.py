"""Animate the swarm on Rastrigin's function, which has many local minima. Writes swarm.gif."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation

from jaxswarm import minimize


def compute_rastrigin(x):
    return jnp.sum(x**2 + 10 * (1 - jnp.cos(2 * jnp.pi * x)), axis=-1)


frames = []
result = minimize(compute_rastrigin, [(-5.12, 5.12)] * 2, target=1e-4, callback=frames.append)
print(f"minimum {result.fun:.3f} at {result.x.round(3)}. {result.message}")

figure, ax = plt.subplots(figsize=(4, 4), layout="tight")
mesh = np.meshgrid(*[np.linspace(-5.12, 5.12, 200)] * 2)
ax.imshow(compute_rastrigin(np.stack(mesh, axis=-1)), extent=[-5.12, 5.12] * 2, cmap="bone")
markers = ax.scatter([], [], 16, "orange")
title = ax.set_title(" ")


def draw_frame(generation):
    markers.set_offsets(generation.positions)
    title.set_text(f"generation {generation.nit}: {generation.fun:.4f}")


FuncAnimation(figure, draw_frame, frames).save("swarm.gif", writer="pillow", fps=5, dpi=70)
