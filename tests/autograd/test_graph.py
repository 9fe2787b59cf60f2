"""What a graph keeps alive is what torch frees with it, and each backward matmul makes the gradient that we name."""

import weakref

import pytest
import torch

from tensorscope.engine.observe.mode import Observer
from tensorscope.engine.observe.subscriber import Subscriber
from tensorscope.engine.tensor.autograd import nodes
from tensorscope.protocol.autograd import AutogradRole, SavedState
from tensorscope.protocol.tensor import ListInFull, ListVariables
from tensorscope.render.tensor.graph import GraphDrawing, step_sentences

LAYER = "x, w = torch.randn(8, 64), torch.randn(64, 64, requires_grad=True)", "h = (x @ w).relu()"


def drawn(step, width=78, height=24):
    return [line.plain for line in GraphDrawing.of(step).lines(width, height)]


def test_each_node_shows_what_it_saved(prompt):
    step = prompt.run(*LAYER, "loss = h.pow(2).mean()")
    saved = {
        row.op or row.name: [(each.name, each.state, each.nbytes) for each in row.saved] for row in step.graph.rows
    }
    assert saved["pow"] == [("h", SavedState.KEPT, 2048)]
    assert saved["relu"] == [("h", SavedState.COUNTED, 0)]
    assert saved["mm"] == [("x", SavedState.KEPT, 2048)]
    assert saved["w"] == []
    assert step.graph.keeps_bytes == step.listing.keeps_bytes == 4096


@pytest.mark.parametrize(
    "forward",
    [
        "net(torch.randn(5, 4, 8)).square().mean()",
        "sum(net(torch.randn(5, 4, 8)).tanh().sum() for _ in range(3))",
        "net.linear1(torch.randn(4, 8))[torch.tensor([0, 0])].max(1).values.sum() * 2",
        "checkpoint(net.linear1, torch.randn(4, 8), use_reentrant=True).sum() + net.linear1.weight.exp().sum()",
    ],
)
def test_keeps_bytes_is_what_goes_with_the_graph(prompt, forward):
    prompt.run("from torch.utils.checkpoint import checkpoint", "net = nn.TransformerEncoderLayer(8, 2, 16)")
    prompt.run(f"loss = {forward}")
    made = {}

    class Allocations(Subscriber):
        def after(self, event):
            made.update((storage, storage.nbytes) for storage in event.allocated)

    with Observer(Allocations()):
        loss = eval(forward, prompt.context.workspace.names)
    alive = sum(nbytes for storage, nbytes in made.items() if storage.owner() is not None) - loss.nbytes
    assert prompt.ask(ListInFull())["loss"].keeps_bytes == alive > 0


def test_looking_keeps_nothing_alive_and_reruns_no_checkpoint(prompt):
    prompt.run(*LAYER, "from torch.utils.checkpoint import checkpoint", "runs = []")
    step = prompt.run("loss = checkpoint(lambda t: runs.append(1) or t.sin(), h, use_reentrant=False).sum()")
    assert SavedState.PACKED in [each.state for row in step.graph.rows for each in row.saved]
    assert prompt["runs"] == [1]
    activation = weakref.ref(prompt["h"].untyped_storage())
    prompt.run("loss.backward(retain_graph=True)", "del loss, h", "pass")
    assert activation() is None


def test_backward_shows_the_graph_as_it_was_and_frees_it(prompt):
    step = prompt.run(*LAYER, "loss = h.sum()", "loss.backward()")
    assert GraphDrawing.of(step).title == "Graph of loss · kept 4,096 B until backward"
    after = prompt.run("loss")
    assert after.graph.keeps_bytes == 0
    assert "backward has freed" in "".join(drawn(after))


@pytest.mark.parametrize(
    ("shapes", "product"),
    [
        ("(4, 4), (4, 4)", "a @ b"),
        ("(4, 4), (4, 4)", "F.linear(a, b, torch.ones(4))"),
        ("(2, 4, 4), (2, 4, 4)", "a @ b"),
        ("(2, 4, 4), (2, 4, 4)", "torch.baddbmm(torch.ones(4), a, b)"),
        ("(2, 4, 4), (4, 4)", "F.linear(a, b)"),
    ],
)
@pytest.mark.parametrize("start", ["loss.backward()", "torch.autograd.grad(loss, a)", "torch.autograd.grad(loss, b)"])
def test_each_matmul_makes_the_gradient_that_it_is_named_for(prompt, shapes, product, start):
    prompt.run(f"a, b = (torch.randn(shape, requires_grad=True) for shape in [{shapes}])")
    step = prompt.run(f"loss = ({product}).sin().sum()", start)
    names, results = dict(prompt.context.workspace.names), []

    class Matmuls(Subscriber):
        def after(self, event):
            results.extend([event.result.flatten().sort().values] if event.flops else [])

    forward = f"({product}).sin().sum()"
    true = dict(zip("ab", torch.autograd.grad(eval(forward, names), [names["a"], names["b"]]), strict=True))
    names["loss"] = eval(forward, names)
    with Observer(Matmuls()):
        eval(start, names)
    assert len(results) == len(step.backward.products) > 0
    for result, each in zip(results, step.backward.products, strict=True):
        torch.testing.assert_close(result, true[each.gradient_of[0]].flatten().sort().values)


def test_two_and_four_make_six(prompt):
    prompt.run("layer, h = nn.Linear(16, 16), torch.ones(8, 16, requires_grad=True)", "loss = layer(h).sum()")
    forward, step = 2 * 8 * 16 * 16, prompt.run("loss.backward()")
    assert [(each.gradient_of, each.flops) for each in step.backward.products] == [
        (("h",), forward),
        (("layer.weight",), forward),
    ]
    assert (step.backward.forward_flops, step.backward.flops) == (forward, step.flops)
    assert "2 + 4 = 6" in step_sentences(step)[-1].plain


def test_a_model_made_in_the_same_step_is_named(prompt):
    step = prompt.run("def f():\n    net = nn.Linear(2, 2)\n    net(torch.ones(3, 2)).sum().backward()", "f()")
    assert [each.gradient_of for each in step.backward.products] == [("net.weight",)]


def test_a_view_that_autograd_cannot_follow_is_still_a_variable(prompt):
    prompt.run("w = torch.ones(2, 2, requires_grad=True)", "row = w.unbind()[0]", "with torch.no_grad(): w.mul_(2)")
    assert prompt.run("row", "row = None").error is None


def test_variables_are_marked(prompt):
    def roles():
        return {row.name: row.role for row in prompt.ask(ListVariables()).rows.values() if row.role}

    prompt.run(*LAYER, "loss = h.sum()")
    assert roles() == {"x": AutogradRole.SAVED, "h": AutogradRole.SAVED, "w": AutogradRole.LEAF}
    prompt.run("loss.backward()")
    assert roles() == {"w": AutogradRole.LEAF, "w.grad": AutogradRole.GRADIENT}


def test_the_node_that_made_a_nan_is_drawn_however_little_room_there_is(prompt):
    prompt.run("w = torch.zeros(3, requires_grad=True)", "loss = w.sqrt().exp().sin().cos().tanh().sum()")
    step = prompt.run("loss.backward()")
    lines = drawn(step, height=3)
    assert len(lines) == 3
    assert [line.split()[1] for line in lines if "starts here" in line] == ["sqrt"]
    assert GraphDrawing.of(step).left_out(78, 3).startswith("3 more operations")


def test_a_graph_beyond_the_limit_is_said_to_be_larger(prompt):
    prompt.run("w = torch.ones(1, requires_grad=True)")
    names = prompt.context.workspace.names
    exec(f"y = w\nfor _ in range({nodes.MOST_NODES}): y = y.sin()", names)
    step = prompt.run("z = y.sin()")
    assert "keeps over " in GraphDrawing.of(step).title
    assert step.listing.keeps_bytes is None


@pytest.mark.gpu
def test_backward_on_a_gpus_own_thread_is_followed(prompt):
    prompt.run("a, b = (torch.ones(4, 4, device='cuda', requires_grad=True) for _ in 'ab')", "h = (a @ b).exp()")
    step = prompt.run("h.sum().backward(retain_graph=True)")
    assert [each.gradient_of for each in step.backward.products] == [("b",), ("a",)]
    assert prompt.run("h += 1", "h.sum().backward()").error.blamed_step == 4
