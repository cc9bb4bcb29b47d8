"""The registry. A new strategy is one file here and one line below."""

from .base import Strategy
from .broadcast import Broadcast
from .channel_tiles import ChannelTiles
from .channels import Channels
from .correlate import Correlate
from .direct import DIRECT
from .dot import Dot
from .fft import Fft
from .im2col import Im2col
from .loops import Loops
from .partitioned import Partitioned
from .spectral import Spectral
from .winograd import Winograd

_TILES = [*map(Winograd, (4, 6, 8)), *map(Spectral, (16, 32, 64))]
STRATEGIES: dict[str, Strategy] = {
    strategy.name: strategy
    for strategy in (
        Loops(),
        Broadcast(),
        Correlate(),
        Im2col(),
        DIRECT,
        Dot(),
        Channels(),
        *_TILES,
        *map(ChannelTiles, _TILES[1:]),  # 4 points seldom win, and tuning takes time
        *map(Fft, (2, 4, 8, 16)),
        Partitioned(),
    )
}


def available_strategies() -> list[str]:
    """The names of all strategies. ``strategy=`` also takes their variants: see `explain`."""
    return list(dict.fromkeys(strategy.family for strategy in STRATEGIES.values()))
