"""The small records that several kernels pass to each other.

A step is a distance in memory, in elements. A hop or a shift is a distance in a signal.
"""

from .language import Value
from .records import Reals, Word


class Axis(Value):
    """Of a block that is copied."""

    count: Word
    to: Word  # the step in the destination
    source: Word  # the step in the source


class Run(Value):
    """Evenly spaced samples or outputs, and their places in a line of scratch memory."""

    count: Word
    first: Word
    hop: Word = 1
    step: Word = 1


class Rows(Value):
    """Repeats of a `Run`, each so much further along the signal and in scratch memory."""

    count: Word
    step: Word
    shift: Word


class Channels(Value):
    """Counted over all groups, with the step between them in scratch memory."""

    count: Word
    step: Word
    first: Word
    hop: Word = 1

    @property
    def last(self) -> Word:
        return self.first + (self.count - 1) * self.hop


ONCE, ONE_ROW = Axis(1, 0, 0), Rows(1, 0, 0)


class Span(Value):
    first: Word
    count: Word

    @property
    def stop(self) -> Word:
        return self.first + self.count


class Spaced(Value):
    """Numbers, or rows of them, that lie a step apart."""

    data: Reals
    step: Word


class Lines(Value):
    """Lines of contiguous samples."""

    data: Reals
    count: Word
    step: Word
    length: Word


class Product(Value):
    """The size of a matrix product."""

    rows: Word
    terms: Word
    columns: Word


class Outputs(Value):
    """Those of one line of a transform, which are a dilation's residues apart."""

    item: Word
    group: Word
    first: Word
    count: Word
