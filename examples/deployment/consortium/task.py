"""The model, and made-up data in place of each site's own."""

import numpy as np

FEATURES, CLASSES = 16, 4
Rows = tuple[np.ndarray, np.ndarray]


def initial() -> np.ndarray:
    return np.zeros((FEATURES, CLASSES), np.float32)


def rows(site: int, held_out: bool = False) -> Rows:
    """Noisy points around one centre a class. Later sites have more of them."""
    centres = np.random.default_rng(0).normal(size=(CLASSES, FEATURES))
    generator = np.random.default_rng([1 + held_out, site])
    labels = generator.integers(CLASSES, size=100 + 40 * site)
    return centres[labels] + generator.normal(scale=2, size=(len(labels), FEATURES)), labels


def train(weights: np.ndarray, data: Rows) -> tuple[np.ndarray, float]:
    """Five steps of gradient descent. Returns the new weights and the loss before the last."""
    (inputs, labels), loss = data, np.nan
    targets = np.eye(CLASSES)[labels]
    for _ in range(5):
        scores = inputs @ weights
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        chances = odds / odds.sum(axis=1, keepdims=True)
        loss = -np.log(chances[targets > 0]).mean()
        weights = weights - 0.05 * inputs.T @ (chances - targets) / len(labels)
    return weights.astype(np.float32), float(loss)


def accuracy(weights: np.ndarray, data: Rows) -> float:
    inputs, labels = data
    return float(np.mean((inputs @ weights).argmax(axis=1) == labels))
