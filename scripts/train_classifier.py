"""Train a small convolutional classifier in NumPy alone: sine, square or sawtooth wave?"""

import numpy as np

from autoconv import Conv1d

CLASSES, LENGTH = 3, 128


def waves(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Noisy waves of any pitch and phase but equal power, as (count, 1, LENGTH), and labels."""
    labels = rng.integers(CLASSES, size=count)
    pitch, phase = rng.uniform(1 / 32, 1 / 12, (count, 1)), rng.random((count, 1))
    turns = (pitch * np.arange(LENGTH) + phase) % 1
    sine = np.sin(2 * np.pi * turns)
    x = np.choose(labels[:, None], [sine, np.sign(sine), 2 * turns - 1])
    x = x / x.std(axis=1, keepdims=True) + rng.normal(0, 0.2, x.shape)
    return x[:, None].astype(np.float32), labels


class Classifier:
    """Convolutions with ReLU between them; the last one's channels, averaged, are the scores."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.layers = [
            Conv1d(1, 16, 7, stride=2, bias=True, rng=rng),
            Conv1d(16, 16, 5, stride=2, bias=True, rng=rng),
            Conv1d(16, CLASSES, 3, bias=True, rng=rng),
        ]
        self.parameters = [p for layer in self.layers for p in (layer.kernel, layer.bias)]

    def activations(self, x: np.ndarray) -> list[np.ndarray]:
        """Each layer's input, and then the last one's output."""
        values = [x]
        for layer in self.layers[:-1]:
            values.append(np.maximum(layer(values[-1]), 0))
        return [*values, self.layers[-1](values[-1])]

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.activations(x)[-1].mean(axis=2).argmax(axis=1)

    def loss_and_gradients(self, x: np.ndarray, labels: np.ndarray) -> tuple[float, list]:
        """The cross-entropy, and its gradient for each of `parameters`."""
        *inputs, y = self.activations(x)
        scores = y.mean(axis=2)
        log_chances = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
        truth = labels[:, None] == np.arange(CLASSES)
        grad_scores = (np.exp(log_chances) - truth) / len(x)

        grad, gradients = np.broadcast_to(grad_scores[..., None] / y.shape[2], y.shape), []
        for layer, seen in zip(self.layers[::-1], inputs[::-1], strict=True):
            grad_input, grad_kernel, grad_bias = layer.backward(grad, seen)
            gradients = [grad_kernel, grad_bias, *gradients]
            grad = grad_input * (seen > 0)  # back through the ReLU
        return float(-log_chances[truth].mean()), gradients


def train(model: Classifier, steps: int, rng: np.random.Generator) -> list[float]:
    """Gradient descent with momentum, on a fresh batch each step. Returns the losses."""
    velocities, losses = [np.zeros_like(p) for p in model.parameters], []
    for _ in range(steps):
        loss, gradients = model.loss_and_gradients(*waves(32, rng))
        for parameter, velocity, grad in zip(model.parameters, velocities, gradients, strict=True):
            velocity[...] = 0.9 * velocity - 0.05 * grad
            parameter += velocity  # in place: the layer reads this very array at each call
        losses.append(loss)
    return losses


def main() -> None:
    rng = np.random.default_rng(0)
    model = Classifier(rng)
    losses = train(model, 400, rng)
    for step in range(0, len(losses), 50):
        print(f"steps {step + 1:3} to {step + 50:3}: loss {np.mean(losses[step : step + 50]):.3f}")
    x, labels = waves(1000, rng)
    print(f"accuracy on 1,000 new waves: {np.mean(model.predict(x) == labels):.1%}")


if __name__ == "__main__":
    main()
