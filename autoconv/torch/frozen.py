"""Whole models for inference, with their convolutions and the work between them fused."""

from typing import TypeVar

from torch import nn

from ..dispatch import check_name

_Model = TypeVar("_Model", bound=nn.Module)


def freeze(model: _Model, *, strategy: str | None = None) -> _Model:
    """A copy of `model` for inference, in which autoconv runs the convolutional parts whole.

    The copy has the model's type, attributes and methods, and also ``explain`` and ``stream``.
    It captures at the first call, and then takes any batch size and length.

    Parameters
    ----------
    strategy : str, optional
        Forced wherever it applies. "direct" applies everywhere, and is the plain sum.

    Raises
    ------
    ValueError
        If the model, or a module of it, is in training mode.

    Examples
    --------
    >>> import torch
    >>> frozen = freeze(nn.Sequential(nn.Conv1d(2, 8, 3), nn.BatchNorm1d(8), nn.ReLU()).eval())
    >>> frozen(torch.ones(1, 2, 10)).shape
    torch.Size([1, 8, 8])
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if strategy is not None:
        check_name(strategy)
    from .freezing.model import frozen_copy  # which loads SciPy

    return frozen_copy(model, strategy)
