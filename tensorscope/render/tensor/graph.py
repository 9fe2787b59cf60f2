"""An autograd graph as a tree from the result back to the leaves, and what backward's matmuls were for."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.text import Text

from tensorscope.core.text import units
from tensorscope.protocol.autograd import BackwardPass, GradientProduct, Graph, GraphRow, SavedState, SavedTensor
from tensorscope.protocol.tensor import LAST_RESULT, Step, TensorDetails
from tensorscope.render.styles import ACCENT, BAD, GOOD, MUTED, STRONG
from tensorscope.render.text import dotted, plain, spread

_COLUMN_WIDTH, _WIDEST_COLUMN, _SHORTEST_COLUMN = 78, 120, 3
_DEEPEST_BRANCH = 5
_MOST_PRODUCTS_NAMED = 4
_LONGEST_MAIN_LINE = 5
LARGE_GRAPH_BYTES = 1_000_000
_STATES = {
    SavedState.OVERWRITTEN: (", since overwritten", BAD),
    SavedState.PACKED: (" through a hook", MUTED),
}


def _name(graph: Graph) -> str:
    return graph.name if graph.name not in ("", LAST_RESULT) else "the result"


def _kept(graph: Graph) -> str:
    return "over " * (not graph.is_whole) + units.size(graph.keeps_bytes)


@dataclass(frozen=True)
class GraphDrawing:
    """One node a line, in several columns if there is room. What tells the least is left out first."""

    graph: Graph
    backward: BackwardPass | None = None

    @classmethod
    def of(cls, source: Step | TensorDetails) -> "GraphDrawing | None":
        graph = source.backward.graph if source.backward else source.graph
        return cls(graph, source.backward) if graph else None

    @property
    def title(self) -> str:
        if self.backward and not self.backward.retained:
            return f"Graph of {_name(self.graph)} · kept {_kept(self.graph)} until backward"
        return f"Graph of {_name(self.graph)} · keeps {_kept(self.graph)} alive"

    def _columns(self, width: int) -> int:
        return max(1, min(width // _COLUMN_WIDTH, len(self.graph.rows) // _SHORTEST_COLUMN))

    def height_wanted(self, width: int) -> int:
        return math.ceil(len(self.graph.rows) / self._columns(width))

    def _shown(self, width: int, height: int) -> list[int]:
        rows = self.graph.rows
        matmuls = {row.parent for row in rows if _products(row, self.backward)}
        by_interest = sorted(range(len(rows)), key=lambda n: _dullness(rows[n], self.backward, n in matmuls))
        return sorted(by_interest[: max(height, 1) * self._columns(width)])

    def left_out(self, width: int, height: int) -> str:
        """Empty if all is shown."""
        shown = [self.graph.rows[n] for n in self._shown(width, height)]
        count = self.graph.operations - sum(bool(row.op) and not row.is_repeat for row in shown)
        nbytes = self.graph.keeps_bytes - sum(each.nbytes for row in shown for each in row.saved)
        if count:
            return units.plural(count, "more operation") + f", with {units.size(nbytes)}" * (nbytes > 0)
        return "more inputs" * (len(shown) < len(self.graph.rows))

    def lines(self, width: int, height: int) -> list[Text]:
        rows, shown, columns = self.graph.rows, self._shown(width, height), self._columns(width)
        room = min(width // columns, _WIDEST_COLUMN)
        nodes = [Text.assemble(" ", (branch, MUTED), _node(rows[n])) for n, branch in _branches(rows, shown)]
        widest = min(max(node.cell_len for node in nodes) + 1, room // 2)
        drawn = []
        for node, row in zip(nodes, (rows[n] for n in shown), strict=True):
            node.truncate(widest, overflow="ellipsis", pad=True)
            drawn.append(spread(Text.assemble(node, " ", _about(row, self.backward)), _bytes(row), room - 1) + " ")
        length = math.ceil(len(drawn) / columns)
        return [Text().join(drawn[y::length]) for y in range(length)]


def _dullness(row: GraphRow, backward: BackwardPass | None, is_matmul: bool) -> tuple[bool, ...]:
    """What sorts first is shown first."""
    is_guilty = _made_non_finite(row, backward) or any(each.state is SavedState.OVERWRITTEN for each in row.saved)
    keeps_memory = any(each.nbytes for each in row.saved)
    is_plain = bool(row.op) and not (row.saved or row.name)
    return (
        not is_guilty,
        row.parent is not None,
        not _products(row, backward),
        not keeps_memory,
        not is_matmul,
        row.is_repeat,
        is_plain,
    )


def _branches(rows: Sequence[GraphRow], shown: Sequence[int]) -> Iterator[tuple[int, str]]:
    """A node's last input goes straight below it, so that a long chain does not drift to the right."""
    parents: dict[int, int | None] = {}
    for n in shown:
        parent = rows[n].parent
        while parent is not None and parent not in parents:
            parent = rows[parent].parent
        parents[n] = parent
    last_input = {parent: n for n, parent in parents.items()}
    depths: dict[int | None, int] = {None: 0}
    for n, parent in parents.items():
        is_side_branch = last_input[parent] != n
        depths[n] = depths[parent] + is_side_branch
        bars = "│ " * min(depths[n] - is_side_branch, _DEEPEST_BRANCH)
        yield n, bars + "├─" * is_side_branch + ("● " if rows[n].op and not rows[n].is_repeat else "○ ")


def _node(row: GraphRow) -> Text:
    name = "" if row.name == LAST_RESULT else row.name
    if not row.op:
        return plain(name or "a tensor", STRONG)
    return Text.assemble(plain(row.op, ACCENT), (" → " * bool(name), MUTED), plain(name, STRONG))


def _made_non_finite(row: GraphRow, backward: BackwardPass | None) -> bool:
    return backward is not None and row.number == backward.non_finite_node and not row.is_repeat


def _products(row: GraphRow, backward: BackwardPass | None) -> list[GradientProduct]:
    """Those that made the gradient of this row's tensor."""
    products = backward.products if backward and not row.is_repeat else ()
    return [each for each in products if row.number in each.nodes and (row.op or row.name in each.gradient_of)]


def _about(row: GraphRow, backward: BackwardPass | None) -> Text:
    if row.is_repeat:
        return Text("as above", MUTED)
    if any(each.state is SavedState.FREED for each in row.saved):
        return Text("backward has freed what it saved", MUTED)
    saved, products = Text(", ", MUTED).join(map(_saved, row.saved)), _products(row, backward)
    return dotted(
        [
            Text("✗ the NaN or inf starts here" * _made_non_finite(row, backward), f"{STRONG} {BAD}"),
            Text.assemble(("saved ", MUTED), saved) if saved else "",
            Text("" if row.op else f"leaf {row.shape or '()'}", MUTED),
            Text(f"gradient: {units.flops(sum(each.flops for each in products))}" if products else "", GOOD),
        ]
    )


def _saved(saved: SavedTensor) -> Text:
    shape = f" {saved.shape}" if saved.nbytes and saved.shape is not None else ""
    return Text.assemble(plain(saved.name), (shape, MUTED), _STATES.get(saved.state, ""))


def _bytes(row: GraphRow) -> Text:
    if nbytes := sum(each.nbytes for each in row.saved):
        return Text(units.size(nbytes))
    return Text("counted above" * any(each.state is SavedState.COUNTED for each in row.saved), MUTED)


def step_sentences(step: Step) -> list[Text]:
    """What the result's graph keeps alive, and which gradient each of backward's matmuls made."""
    told = []
    if (graph := step.graph) and graph.keeps_bytes >= LARGE_GRAPH_BYTES and not step.error:
        told.append(Text(f"Its graph keeps {_kept(graph)} alive; no_grad or detach() would keep none."))
    elif graph and step.tensor and step.tensor.shape:
        told.append(dotted([plain(f"graph: {_main_line(graph)}"), f"keeps {_kept(graph)} alive"]))
    if (backward := step.backward) and backward.products:
        told.append(_gradients_made(backward))
        if forward := backward.forward_flops:
            share = 2 * backward.flops / forward
            sums = f"forward {units.flops(forward)} + backward {units.flops(backward.flops)}"
            told.append(Text(f"{sums}: 2 + {units.figures(share, 2)} = {units.figures(2 + share, 2)} a multiply-add"))
    return told


def _main_line(graph: Graph) -> str:
    """From the result along each node's last input."""
    last_input = {row.parent: n for n, row in enumerate(graph.rows)}
    words: list[str] = []
    n = last_input.get(None)
    while n is not None and len(words) < _LONGEST_MAIN_LINE:
        words.append(graph.rows[n].op or graph.rows[n].name or "a leaf")
        n = last_input.get(n)
    return " ← ".join(words + ["…"] * (n is not None))


def _gradients_made(backward: BackwardPass) -> Text:
    """In the order in which they ran."""
    products = backward.products
    if len(products) > _MOST_PRODUCTS_NAMED:
        names = list(dict.fromkeys(name for each in products for name in each.gradient_of))
        return Text.assemble("Its products made the gradients of ", plain(units.listing(names, 3), GOOD))
    return dotted(
        [
            Text.assemble(plain(each.op, ACCENT), " → ", plain(f"gradient of {units.listing(each.gradient_of)}", GOOD))
            for each in products
        ]
    )
