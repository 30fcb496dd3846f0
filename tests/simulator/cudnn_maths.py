"""What cuDNN's operations compute, in NumPy."""

import numpy as np


class Convolution:
    """Goes through the taps. Images are [batch, groups, channels, *sizes] meanwhile."""

    def __init__(self, image, weight, output, padding, stride, dilation):
        self.image, self.weight, self.output = image, weight, output
        self.groups, self.margins = image[1] // weight[1], [(0, 0)] * 2 + [(n, n) for n in padding]
        self.windows = {
            tap: (..., *map(self._reach, tap, dilation, stride, output[2:]))
            for tap in np.ndindex(*weight[2:])
        }

    @staticmethod
    def _reach(tap, gap, step, count):
        return slice(tap * gap, tap * gap + (count - 1) * step + 1, step)

    def _grouped(self, images):
        return images.reshape(len(images), self.groups, images.shape[1] // self.groups, -1)

    def _matrices(self, weight, tap):
        return weight[:, :, *tap].reshape(self.groups, -1, self.weight[1])

    def conv_fprop(self, image, weight):
        padded = np.pad(image, self.margins)
        pairs = self.windows.items()
        terms = (self._matrices(weight, tap) @ self._grouped(padded[at]) for tap, at in pairs)
        return sum(terms).reshape(self.output)

    def conv_dgrad(self, loss, weight):
        padded = np.pad(np.zeros(self.image), self.margins)
        for tap, at in self.windows.items():
            term = self._matrices(weight, tap).mT @ self._grouped(loss)
            padded[at] += term.reshape(padded[at].shape)
        inside = [slice(n, size - n) for (n, _), size in zip(self.margins, padded.shape)]  # noqa: B905
        return padded[*inside]

    def conv_wgrad(self, image, loss):
        padded, weight = np.pad(image, self.margins), np.zeros(self.weight)
        for tap, at in self.windows.items():
            term = self._grouped(loss) @ self._grouped(padded[at]).mT
            weight[:, :, *tap] = term.sum(0).reshape(self.weight[:2])
        return weight


class Attention:
    """A row whose scores are all -inf gives NaN, as nothing else is promised."""

    def __init__(self, q, k, v, scale, bias, right_bound, dropout):
        self.group, self.scale = q.shape[1] // k.shape[1], scale
        self.q, self.k, self.v = q, k.repeat(self.group, 1), v.repeat(self.group, 1)
        self.scores = q @ self.k.mT * scale + bias
        if right_bound is not None:
            self.scores += np.triu(np.full(self.scores.shape[2:], -np.inf), right_bound + 1)
        probability, *stream = dropout or (0, 0)
        rounded = round(probability * 16) / 16  # as some of cuDNN's kernels do
        self.coins = np.random.default_rng(stream).random(self.scores.shape) >= rounded
        self.boosts = self.coins / (1 - probability)

    def sdpa(self):
        top = self.scores.max(-1, keepdims=True)
        stats = top + np.log(np.exp(self.scores - top).sum(-1, keepdims=True))
        return np.exp(self.scores - stats) * self.boosts @ self.v, stats, self.coins

    def sdpa_backward(self, o, grad, stats):
        weights = np.exp(self.scores - stats)
        of_weights = grad @ self.v.mT * self.boosts
        of_scores = weights * (of_weights - (o * grad).sum(-1, keepdims=True)) * self.scale
        shared = of_scores.mT @ self.q, (weights * self.boosts).mT @ grad
        by_group = [x.reshape(len(x), -1, self.group, *x.shape[2:]) for x in shared]
        return of_scores @ self.k, *[each.sum(2) for each in by_group]
