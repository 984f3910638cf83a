"""Tune a network's learning rate and weight decay. All particles train in one vmapped call."""

import jax
import jax.numpy as jnp
import optax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from jaxswarm import Log, minimize

X, y = load_digits(return_X_y=True)
X_train, X_valid, y_train, y_valid = train_test_split(X / 16, y, train_size=300, random_state=0)


def compute_loss(weights, X, y):
    logits = jax.nn.relu(X @ weights[0]) @ weights[1]
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()


def compute_validation_loss(params):
    """Written for one particle; `minimize` vmaps it."""
    optimizer = optax.adamw(params["learning_rate"], weight_decay=params["weight_decay"])

    def train_step(carry, _):
        weights, state = carry
        updates, state = optimizer.update(
            jax.grad(compute_loss)(weights, X_train, y_train), state, weights
        )
        return (optax.apply_updates(weights, updates), state), None

    keys = jax.random.split(jax.random.key(0))
    weights = [jax.random.normal(keys[0], (64, 32)) / 8, jax.random.normal(keys[1], (32, 10)) / 6]
    (weights, _), _ = jax.lax.scan(train_step, (weights, optimizer.init(weights)), length=100)
    return compute_loss(weights, jnp.asarray(X_valid), y_valid)


space = {"learning_rate": Log(1e-4, 1), "weight_decay": Log(1e-4, 10)}
result = minimize(compute_validation_loss, space, n_particles=10, max_iter=6, jit=True)
baseline = compute_validation_loss({"learning_rate": 1e-3, "weight_decay": 1e-4})
print(f"validation loss {result.fun:.3f} at {result.x}; with AdamW's defaults {baseline:.3f}")
