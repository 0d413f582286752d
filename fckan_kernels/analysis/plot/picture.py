"""Where the nodes and curves of a network's picture go: layers from left to right, branches in lanes."""

import itertools
from collections.abc import Iterable, Sequence

from matplotlib.figure import Figure

from ...functions.combiners import combiner
from ...nn.block import Block
from ...nn.network import Network
from ...nn.stage import Stage
from .diagram import GREY, INK, PANEL_HEIGHT, PANEL_WIDTH, Diagram, Point, text_width
from .shown_edges import ShownEdge

COLORS = ("#1f6fb4", "#d1601a", "#1e8c5a", "#8a4fb0", "#c0304a", "#7a6a20")
ROW = PANEL_HEIGHT + 0.12
# More curves than this stand in two staggered columns, whose wires pass between each other's panels.
ONE_COLUMN = 10
STAGGER = PANEL_WIDTH + 0.12
WIRE, COMBINER, HEADER, MARGIN = 1.15, 1.3, 0.6, 0.2
# A layer of up to this many nodes shows them all, even those whose edges are not shown.
ALL_NODES = 20
NODE_PITCH, WIDEST_PITCH = 0.2, 1.3
STEP_NAMES = {"batch_norm": "BatchNorm", "activation": "activation"}

Column = dict[int, Point]


def _node_of(block: Block, target: int) -> int:
    """The index of the output that sum `target` goes into, either directly or as a factor of a product."""
    plain = block.out_features - block.spec.products
    return target if target < plain else plain + (target - plain) // 2


def _heading(block: Block) -> str:
    names = [term.function.name + f" + {term.spec.base_name}" * bool(term.spec.base) for term in block.terms]
    if block.spec.fixed and block.mask is not None and not block.mask.any():
        names = ["fixed"]
    steps = [STEP_NAMES[step] for step in block.steps if step in STEP_NAMES]
    return ", ".join([*["LayerNorm"] * bool(block.spec.norm), " + ".join(names), *steps])


class _Picture:
    def __init__(self, model: Network, edges: dict[Block, list[ShownEdge]], names: list[list[str]]) -> None:
        self.model, self.edges, self.names = model, edges, names
        self.first = [branch[0] for branch in model.stages[0].branches]
        self.lanes = max(len(stage.branches) for stage in model.stages)
        most = max(1, *map(len, edges.values()))
        self.layer_width = 2 * WIRE + PANEL_WIDTH + (most > ONE_COLUMN) * STAGGER
        # Shown edges end on one side of a column of nodes and start on the other.
        nodes = max(min(max(b.in_features, b.out_features), max(ALL_NODES, 2 * most)) for b in edges)
        self.lane_height = HEADER + max(max(map(self.rows, edges)) * ROW, nodes * NODE_PITCH)

    def rows(self, block: Block) -> float:
        count = len(self.edges[block])
        return (count + 1) / 2 if count > ONE_COLUMN else max(count, 1)

    def middle(self, lanes: range) -> float:
        return MARGIN + HEADER / 2 + (lanes.start + lanes.stop) / 2 * self.lane_height

    def column(self, x: float, lanes: range, width: int, used: Iterable[int]) -> Column:
        shown = range(width) if width <= ALL_NODES else sorted(set(used)) or [0]
        pitch = min(WIDEST_PITCH, (len(lanes) * self.lane_height - HEADER) / len(shown))
        return {
            node: (x, self.middle(lanes) + (k - (len(shown) - 1) / 2) * pitch) for k, node in enumerate(shown)
        }

    def sources(self, blocks: Iterable[Block]) -> list[int]:
        return [edge.source for block in blocks for edge in self.edges[block]]

    def targets(self, block: Block) -> list[int]:
        return [_node_of(block, edge.target) for edge in self.edges[block]]

    def layer(self, block: Block, lane: int, left: Column, right: Column, name: str) -> None:
        diagram, edges, color = self.diagram, self.edges[block], COLORS[lane % len(COLORS)]
        centre = (next(iter(left.values()))[0] + next(iter(right.values()))[0]) / 2
        top, total = MARGIN + lane * self.lane_height, int(block.live_edges().sum())
        diagram.text((centre, top + 0.16), _heading(block), color=color, weight="bold")
        part = f", top {len(edges)} of {total:,} edges" if len(edges) < total else ""
        diagram.text(
            (centre, top + 0.36), f"{block.in_features} → {block.out_features}{part}", color=GREY, size=8
        )
        two, strongest = len(edges) > ONE_COLUMN, max((edge.effect for edge in edges), default=0) or 1
        half = (PANEL_WIDTH + two * STAGGER) / 2
        pitch = min((self.lane_height - HEADER) / self.rows(block), 1.5 * ROW) / (1 + two)
        for k, edge in enumerate(edges):
            y = self.middle(range(lane, lane + 1)) + (k - (len(edges) - 1) / 2) * pitch
            node, share = _node_of(block, edge.target), (edge.effect / strongest) ** 0.7
            end = self.factor(right[node], block, edge.target)
            corners = [left[edge.source], (centre - half, y), (centre + half, y), end]
            for start, stop in itertools.pairwise(corners):
                diagram.wire(start, stop, color, share)
            at, label = (centre + two * (k % 2 - 0.5) * STAGGER, y), f"{name}[{edge.source}, {edge.target}]"
            source = self.names[0][edge.source] if block in self.first else f"#{edge.source + 1}"
            diagram.panel(at, edge, label, source, color, share)
        for node, at in right.items():
            product = node >= block.out_features - block.spec.products
            for target in range(block.spec.nodes) if product else ():
                if _node_of(block, target) == node:
                    diagram.wire(self.factor(at, block, target), at, color, 0.6)
                    diagram.node(self.factor(at, block, target), color)
            self.node(at, color, node, product)

    def factor(self, at: Point, block: Block, target: int) -> Point:
        """Where the edges into `target` end: at its node, or beside it for a factor of a product."""
        beyond = target - (block.out_features - block.spec.products)
        return at if beyond < 0 else (at[0] - 0.3, at[1] + 0.2 * (beyond % 2 - 0.5))

    def node(self, at: Point, color: str, index: int, product: bool = False) -> None:
        numbered = at[0] < self.right - 1e-6
        self.diagram.node(at, color, "\N{MULTIPLICATION SIGN}" if product else str(index + 1) * numbered)

    def combiner(self, stage: Stage, ends: Sequence[Column], x: float, wanted: list[int]) -> Column:
        width, out = stage.branches[0][-1].out_features, stage.spec.out_features
        kind = combiner(stage.combine)
        offset = width if kind.concatenates and not kind.mixes else 0
        links = [(lane, node, node + lane * offset) for lane, end in enumerate(ends) for node in end]
        mixed = kind.mixes
        used = (wanted or range(ALL_NODES)) if mixed else [*wanted, *(link[2] for link in links)]
        column = self.column(x, range(self.lanes), out, used)
        for lane, node, target in links:
            for at in column.values() if mixed else [column[target]]:
                self.diagram.wire(ends[lane][node], at, COLORS[lane % len(COLORS)], 0.15 if mixed else 0.45)
        self.diagram.text((x - COMBINER / 2, MARGIN + 0.16), str(stage.combine), weight="bold")
        for node, at in column.items():
            self.node(at, INK, node)
        return column

    def stage(self, index: int, start: Column) -> Column:
        stage, later = self.model.stages[index], self.model.stages[index + 1 : index + 2]
        wanted = self.sources(branch[0] for each in later for branch in each.branches)
        x, ends = next(iter(start.values()))[0], []
        for lane, branch in enumerate(stage.branches):
            left = start
            for depth, (block, following) in enumerate(itertools.zip_longest(branch, branch[1:])):
                used = self.sources([following]) if following else [] if stage.combine else wanted
                at = x + (depth + 1) * self.layer_width
                right = self.column(at, range(lane, lane + 1), block.out_features, self.targets(block) + used)
                self.layer(block, lane, left, right, f"stages.{index}.branches.{lane}.{depth}")
                left = right
            ends.append(left)
        return self.combiner(stage, ends, x + self.span(stage), wanted) if stage.combine else ends[0]

    def span(self, stage: Stage) -> float:
        return max(map(len, stage.branches)) * self.layer_width + COMBINER * bool(stage.combine)

    def draw(self, figure: Figure | None) -> Figure:
        model, (inputs, outputs) = self.model, self.names
        used = self.sources(branch[0] for branch in model.stages[0].branches)
        column = self.column(0, range(self.lanes), model.in_features, used)
        left = 2 * MARGIN + text_width([inputs[node] for node in column])
        self.right = left + sum(map(self.span, model.stages))
        width = self.right + 2 * MARGIN + text_width(sorted(outputs, key=len)[-ALL_NODES:])
        height = self.lanes * self.lane_height + 3 * MARGIN
        diagram = self.diagram = Diagram(width, height, figure)
        column = {node: (left, y) for node, (_, y) in column.items()}
        for node, at in column.items():
            diagram.node(at, INK)
            diagram.text((left - 0.14, at[1]), inputs[node], ha="right")
        for index in range(len(model.stages)):
            column = self.stage(index, column)
        for node, (x, y) in column.items():
            diagram.text((x + 0.16, y), outputs[node], ha="left")
        key = "Above each curve: its input, and its effect as a share of the outputs' spread."
        diagram.text((width / 2, height - MARGIN), key, color=GREY, size=8)
        return diagram.finish()


def draw(
    model: Network,
    edges: dict[Block, list[ShownEdge]],
    inputs: list[str],
    outputs: list[str],
    figure: Figure | None,
) -> Figure:
    return _Picture(model, edges, [inputs, outputs]).draw(figure)
