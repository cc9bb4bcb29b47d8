"""LSTMs stay with PyTorch, but with weights that are packed once, and not at every call.

Codecs have an LSTM between their convolutions, and on short inputs packing is most of its time.
These are the operators that PyTorch's own `lstm` and its compiler call.
"""

from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from .tape import Step

LSTM_MODE = 2  # among oneDNN's kinds of recurrent layer
_PER_DIRECTION = 4  # two matrices and two biases


class _PackedLstm:
    __name__ = "lstm"

    def __init__(self, weights: list[Tensor], directions: int, shape: tuple[int, ...]) -> None:
        self._weights = weights  # so that their ids stay theirs
        self._directions, self._size = directions, weights[1].shape[1]
        self._cells = []
        for index in range(len(weights) // _PER_DIRECTION):
            of_input, of_state, *biases = weights[_PER_DIRECTION * index :][:_PER_DIRECTION]
            is_reversed, sizes = bool(index % directions), [*shape[:2], of_input.shape[1]]
            packed = torch.ops.mkldnn._reorder_mkldnn_rnn_layer_weight(
                of_input.contiguous(),
                of_state.contiguous(),
                self._size,
                is_reversed,
                True,
                False,
                sizes,
            )
            self._cells.append((*packed, *biases))

    def __call__(self, x: Tensor, state: Any, is_batch_first: bool) -> tuple[Tensor, ...]:
        x = (x.transpose(0, 1) if is_batch_first else x).contiguous()
        hidden, cell = (part.contiguous() for part in state)
        directions, results = self._directions, []
        for index, weights in enumerate(self._cells):
            options: Any = [], LSTM_MODE, self._size, 1, True, False, False, False
            arguments = x, *weights, hidden[index], cell[index], bool(index % directions), *options
            results.append(torch.ops.aten.mkldnn_rnn_layer(*arguments))
            if len(results) % directions == 0:
                outputs = [result[0] for result in results[-directions:]]
                x = torch.cat(outputs, -1) if directions > 1 else outputs[0]
        hidden, cell = (torch.stack([result[part] for result in results]) for part in (1, 2))
        return x.transpose(0, 1) if is_batch_first else x, hidden, cell


_packed: WeakValueDictionary[Any, _PackedLstm] = WeakValueDictionary()


def pack_lstm(step: Step) -> None:
    """Change the step, if it is an LSTM that PyTorch would run on oneDNN."""
    if step.function is not torch.lstm or step.kwargs or step.is_random:
        return
    x, state, values, has_biases, layers, _, training, is_bidirectional, batch_first = step.args
    if not isinstance(state, tuple | list) or has_biases is not True or training:
        return  # a packed sequence has other arguments
    weights, directions = [value.tensor for value in values], 1 + is_bidirectional
    if (
        torch.backends.mkldnn.is_available()
        and torch.backends.mkldnn.enabled
        and x.dtype == torch.float32
        and len(weights) == _PER_DIRECTION * layers * directions  # a projection is a fifth
        and all(weight is not None and not weight.is_inference() for weight in weights)
    ):
        key = directions, *((id(weight), weight._version) for weight in weights)
        shape = x.shape[1::-1] if batch_first else x.shape
        step.function = _packed.get(key) or _packed.setdefault(
            key, _PackedLstm(weights, directions, shape)
        )
        step.args = x, state, batch_first
