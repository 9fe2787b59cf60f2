"""An autograd graph as a tree from the result back to the leaves, and what backward's matmuls were for."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from tensorscope.core.text import units
from tensorscope.protocol.autograd import BackwardPass, GradientProduct, Graph, GraphRow, SavedState, SavedTensor
from tensorscope.protocol.tensor import LAST_RESULT, Step
from tensorscope.render.styles import ACCENT, BAD, GOOD, MUTED, STRONG
from tensorscope.render.text import dotted, plain, spread

_DEEPEST_BRANCH = 5
_MOST_PRODUCTS_NAMED = 4
_WORTH_A_SENTENCE = 1_000_000
_STATES = {
    SavedState.OVERWRITTEN: (", since overwritten", BAD),
    SavedState.FREED: (", freed by backward", MUTED),
    SavedState.PACKED: (" through a hook", MUTED),
}


def _name(graph: Graph) -> str:
    return graph.name if graph.name not in ("", LAST_RESULT) else "the result"


def _kept(graph: Graph) -> str:
    return "over " * (not graph.is_whole) + units.size(graph.keeps_bytes)


def title(graph: Graph, backward: BackwardPass | None) -> str:
    if backward and not backward.retained:
        return f"Graph of {_name(graph)} · kept {_kept(graph)} until backward"
    return f"Graph of {_name(graph)} · keeps {_kept(graph)} alive"


def height_wanted(graph: Graph) -> int:
    return len(graph.rows) + (_operations_in(graph.rows) < graph.operations)


def lines(graph: Graph, backward: BackwardPass | None, width: int, height: int) -> list[Text]:
    """One node a line. Without room for all, those that tell the least are left out, and the last line counts them."""
    rows = graph.rows
    room = len(rows) if height_wanted(graph) <= height else max(1, height - 1)
    shown = sorted(sorted(range(len(rows)), key=lambda n: _dullness(rows[n], backward))[:room])
    nodes = [Text.assemble(" ", (branch, MUTED), _node(rows[n])) for n, branch in _branches(rows, shown)]
    column = min(max(node.cell_len for node in nodes) + 2, width // 2)
    drawn = []
    for node, row in zip(nodes, (rows[n] for n in shown), strict=True):
        node.truncate(column - 1, overflow="ellipsis", pad=True)
        drawn.append(spread(Text.assemble(node, " ", _about(row, backward)), _bytes(row), width - 1))
    if len(shown) < height_wanted(graph) and height > 1:
        drawn.append(_left_out(graph, [rows[n] for n in shown], width))
    return drawn


def _operations_in(rows: Sequence[GraphRow]) -> int:
    return sum(bool(row.op) and not row.is_repeat for row in rows)


def _left_out(graph: Graph, shown: Sequence[GraphRow], width: int) -> Text:
    count = graph.operations - _operations_in(shown)
    nbytes = graph.keeps_bytes - sum(each.nbytes for row in shown for each in row.saved)
    words = f"and {units.plural(count, 'more operation')}" if count else "and more leaves"
    return spread(Text(f" … {words}", MUTED), Text(units.size(nbytes) if nbytes else "", MUTED), width - 1)


def _dullness(row: GraphRow, backward: BackwardPass | None) -> tuple[bool, ...]:
    """What sorts first is shown first."""
    is_guilty = _made_non_finite(row, backward) or any(each.state is SavedState.OVERWRITTEN for each in row.saved)
    has_figures = any(each.nbytes for each in row.saved) or bool(_products(row, backward))
    is_plain = bool(row.op) and not (row.saved or row.name)
    return not is_guilty, row.parent is not None, not has_figures, row.is_repeat, is_plain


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
    """What a large graph keeps alive, and which gradient each of backward's matmuls made."""
    told = []
    if (graph := step.graph) and graph.keeps_bytes >= _WORTH_A_SENTENCE:
        told.append(Text(f"Its graph keeps {_kept(graph)} alive for backward; no_grad or detach() would keep none."))
    if (backward := step.backward) and backward.products:
        told.append(_gradients_made(backward))
        if forward := backward.forward_flops:
            share = units.figures(2 * backward.flops / forward)
            sums = f"forward {units.flops(forward)} + backward {units.flops(backward.flops)}"
            whole = units.figures(2 + 2 * backward.flops / forward)
            told.append(Text(f"{sums}: 2 + {share} = {whole} for each multiply-add"))
    return told


def _gradients_made(backward: BackwardPass) -> Text:
    named, rest = backward.products[:_MOST_PRODUCTS_NAMED], len(backward.products) > _MOST_PRODUCTS_NAMED
    parts = [
        Text.assemble(
            plain(each.op.strip("_"), ACCENT), " → ", plain(f"gradient of {units.listing(each.gradient_of)}", GOOD)
        )
        for each in named
    ]
    return dotted([*parts, Text("and more" * rest, MUTED)])
