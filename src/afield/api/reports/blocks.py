"""The parts of a report. `templates/blocks.html` has one macro for each block class, under the class's name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

type Point = tuple[float, float]
type Tone = Literal["", "correct", "incorrect"]


@dataclass(frozen=True)
class Bar:
    """A table cell that shows a fraction from 0 to 1 as a bar."""

    fraction: float


@dataclass(frozen=True)
class NotedText:
    """A table cell with a note in smaller type below its text. One wide column suits a phone better than two."""

    text: str
    note: str


@dataclass(frozen=True)
class Table:
    """A table. With a `summary`, it is collapsed under that text."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    summary: str = ""


@dataclass(frozen=True)
class Picture:
    """A JPEG thumbnail. `box` is left, top, width and height, as fractions of its sides."""

    jpeg: bytes
    aspect_ratio: float
    path: str
    caption: Sequence[str]
    tone: Tone = ""
    box: tuple[float, float, float, float] | None = None


@dataclass(frozen=True)
class Gallery:
    """Thumbnails under an optional title."""

    pictures: Sequence[Picture]
    title: str = ""


@dataclass(frozen=True)
class LegendEntry:
    """A CSS color and its meaning."""

    name: str
    color: str


@dataclass(frozen=True)
class Legend:
    """The meaning of the colors in the blocks that follow."""

    entries: Sequence[LegendEntry]


@dataclass(frozen=True)
class ColorScale:
    """The colors of heat maps, from normal to unusual."""

    colors: Sequence[str]


@dataclass(frozen=True)
class Histogram:
    """Counts of scores from 0 to 1 in equal bins, for each series."""

    series: Sequence[tuple[LegendEntry, Sequence[int]]]
    max_count: int
    threshold: float


@dataclass(frozen=True)
class Curve:
    """One training metric. `points` are scaled to the unit square, and the ranges give its axes."""

    title: str
    points: Sequence[Point]
    step_range: tuple[float, float]
    value_range: tuple[float, float]


@dataclass(frozen=True)
class Curves:
    """Small line charts, side by side."""

    curves: Sequence[Curve]


@dataclass(frozen=True)
class ScatterPlot:
    """Points in the unit square, each with its legend entry. Labelled points are drawn as rings."""

    labelled: Sequence[tuple[Point, LegendEntry]]
    unlabelled: Sequence[tuple[Point, LegendEntry]]


@dataclass(frozen=True)
class ConfusionMatrix:
    """`counts[true][predicted]` for the classes in `names`. `totals` counts all images of each true class."""

    names: Sequence[str]
    counts: Sequence[Sequence[int]]
    totals: Sequence[int]


type Block = str | Table | Gallery | Legend | ColorScale | Histogram | Curves | ScatterPlot | ConfusionMatrix


@dataclass(frozen=True)
class Section:
    """A heading and its blocks. A string is a paragraph."""

    title: str
    blocks: Sequence[Block]
