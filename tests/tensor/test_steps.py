"""What each step did to memory."""

import gc
import random
import weakref

import pytest
import torch

from tensorscope.protocol.tensor import HUES, ListVariables


@pytest.mark.parametrize(
    ("code", "effect"),
    [
        ("z = x.contiguous()", "same"),
        ("z = y.to(memory_format=torch.contiguous_format)", "same"),
        ("z = x.detach()", "view"),
        ("z = x.view(torch.int32)", "view"),
        ("z = x[torch.tensor(2)]", "view"),
        ("z = x[:0]", "view"),
        ("z = x.numpy()", "view"),
        ("z = torch.from_numpy(x.numpy()[1:])", "view"),
        ("z = torch.from_numpy(a)", "view"),
        ("z = repeat(x, 'a b -> n a b', n=2)", "view"),
        ("p, q = x.chunk(2, dim=1)", "view"),
        ("z = x[torch.tensor([2])]", "copy"),
        ("z = y.reshape(-1)", "copy"),
        ("z = x.half()", "copy"),
        ("z = torch.cat([x, x])", "copy"),
        ("z = torch.empty(3, 4).copy_(x)", "copy"),
        ("z = __import__('copy').deepcopy(x)", "copy"),
        ("z = a.T.reshape(6)", "copy"),
        ("a = a.astype('int8')", "copy"),
        ("z = torch.tensor(a)", "copy"),
        ("with torch.inference_mode(): z = y.reshape(-1)", "copy"),
        ("z = x + 0", "new"),
        ("z = a + 0", "new"),
        ("z = x.clone().add_(1)", "new"),
        ("z = einsum(x, x, 'a b, c b -> a c')", "new"),
        ("z = torch.tensor([1, 2])", "new"),
        ("z = torch.from_numpy(np.ones(3))", "new"),
        ("x += 1", "in-place"),
        ("x.mul_(1)", "in-place"),
        ("x.unsqueeze_(0)", "in-place"),
        ("a[0, 0] = 0", "in-place"),
        ("n = 3", "none"),
        ("y.view(12)", "error"),
    ],
)
def test_effect(prompt, code, effect):
    assert prompt.run(code).effect == effect


@pytest.mark.parametrize(
    ("code", "changed"),
    [
        ("x[0, 0] = 9", ("x", "y", "top")),
        ("x[2, 0] = 9", ("x", "y")),
        ("x[0, 0] = 0", ()),
        ("x.numpy()[0, 1] = 9", ("x", "y", "top")),
        ("x.data[2] += 1", ("x", "y")),
        ("y.data = torch.zeros(4, 3)", ("y",)),
        ("y.t_()", ("y",)),
        ("x = x + 1", ()),
        ("F.batch_norm(x, top, torch.ones(4), training=True)", ("x", "y", "top")),
    ],
)
def test_changed_names(prompt, code, changed):
    assert prompt.run("top = x[0]", code).changed == changed


def test_a_write_to_memory_too_large_to_compare_is_still_seen(prompt):
    step = prompt.run("big = torch.zeros(9_000_000)", "head, rest = big[:4], big[4:]", "big[1] = 1")
    assert step.changed == ("big", "head")
    assert [cell.written for cell in prompt.cells("head")] == [False, True, False, False]


def test_a_write_lights_up_in_each_alias_until_the_next_step(prompt):
    prompt.run("x[0, 1] = 100")
    assert [n for n, cell in enumerate(prompt.cells("y")) if cell.written] == [3]
    prompt.run("n = 1")
    assert not any(cell.written for cell in prompt.cells("y"))


MOVES = [
    "{}.flip(0)", "{}.transpose(0, -1)", "{}.contiguous()", "{}.reshape(-1, 2)", "{}.roll(1, 0)", "{}.double()",
    "{}[[0, 0]]", "{}[None].repeat_interleave(2, 0)", "torch.stack([{0}, {0}])", "{}.clone()", "{}.tile(2)",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(25))
def test_origins_and_colours_follow_elements_whatever_their_values(prompt, seed):
    rng, expression = random.Random(seed), "zeros.t().clone()"
    for move in rng.choices(MOVES, k=3):
        expression = move.format(expression)
    step = prompt.run("zeros = torch.zeros(3, 4)", f"z = {expression}")
    slots = eval(expression, {"torch": torch, "zeros": torch.arange(12).view(3, 4)}).flatten().tolist()
    born = [(cell.hue, cell.shade) for cell in prompt.cells("zeros")]
    assert step.effect == "copy"
    assert [(cell.hue, cell.shade) for cell in prompt.cells("z")] == [born[int(slot)] for slot in slots]
    assert len(set(born)) == 12
    assert step.origin == tuple(slots)


def test_numpy_copies_have_origins_too(prompt):
    assert prompt.run("z = a[:, ::-1].astype('int8').ravel()").origin == (2, 1, 0, 5, 4, 3)


def test_a_rearrange_opens_into_named_stages(prompt):
    step = prompt.run("h = torch.zeros(2, 2, 3, 4)", "z = rearrange(h, 'b h s d -> b s (h d)')")
    assert [(stage.name, " ".join(stage.tensor.axes), stage.effect) for stage in step.stages] == [
        ("h", "b h s d", None),
        ("permute", "b s h d", "view"),
        ("clone", "b s h d", "copy"),
        ("view", "b s (h d)", "view"),
    ]
    assert step.stages[2].why.startswith("Merging h and d needs stride[h] = 4 × 1 = 4, but it is 12")
    assert (step.copied, prompt.details("h").facts.axes) == (192, ("b", "h", "s", "d"))
    assert prompt.run(step.fixes[0].code).effect == "view"


def test_a_matmul_shows_its_hidden_clones_and_its_flops(prompt):
    step = prompt.run("q = torch.randn(2, 8, 4, 16).transpose(1, 2)", "s = q @ q.mT")
    assert (step.effect, step.copied, step.flops) == ("new", 2 * 4096, 2 * 8 * 8 * 16 * 8)


def test_annotations_name_axes_and_views_carry_them(prompt):
    prompt.run("from jaxtyping import Float", "h: Float[torch.Tensor, 'batch seq d'] = torch.zeros(2, 3, 4)")
    assert prompt.run("h.transpose(0, 1)[:, 0]").tensor.axes == ("seq", "d")
    assert prompt.run("g: Undefined[T, '*lead d'] = h + 1").tensor.axes[-1] == "d"


def test_a_failed_view_names_the_dims_the_cause_and_working_fixes(prompt):
    error = prompt.run("z = y.unsqueeze(0) * 2", "z.view(12)").error
    assert error.message.startswith("view size is not compatible")
    assert error.blocking_dims == ((1, 2),)
    assert error.explanation == "Merging dims 1 and 2 needs stride[1] = 3 × 4 = 12, but it is 1: step 2 transposed it."
    assert len(error.fixes) == 3
    for fix in error.fixes:
        step = prompt.run(fix.code)
        assert (step.tensor.shape, step.copied) == ((12,), fix.bytes)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("x.view(5, -1)", "do not divide by 5"),
        ("x.view(5, 2)", "12 elements, but (5, 2) needs 10"),
        ("x.view(-1, -1)", "Only one size can be -1"),
        ("y.view(torch.int16)", "stride must be 1, but it is 4"),
        ("torch.ones(2, 3, 4) @ torch.ones(5, 6)", "(2, 3, 4) @ (5, 6): the left's last dim, 4"),
        ("torch.ones(2, 3, 4) @ torch.ones(5, 4, 2)", "batch dims (2,) and (5,)"),
        ("x + torch.ones(3)", "As (3, 1)"),
        ("nn.Linear(3, 2)(x)", "ends in 4"),
    ],
)
def test_other_failures_are_explained_with_the_users_sizes(prompt, code, words):
    assert words in prompt.run(code).error.explanation


@pytest.mark.parametrize(
    ("code", "kinds"),
    [
        ("x[x > 3][0] = 1", ["lost-write"]),
        ("y.reshape(-1).copy_(torch.ones(12))", ["lost-write"]),
        ("a[a > 2][0] = 1", ["lost-write"]),
        ("x[x > 3] += 1", []),
        ("x[1][0] = 1", []),
        ("z = x[x > 3].add_(1)", []),
        ("x.clone().zero_()", []),
        ("x.unfold(1, 2, 1).add_(1)", ["overlapping-write"]),
        ("x[:, 1:] = x[:, :-1]", ["overlapping-write"]),
        ("x[:, :2] = x[:, 2:]", []),
        ("x.add_(x)", []),
        ("row = torch.zeros(1000, 1000)[0]", ["pinned-storage"]),
        ("row = torch.zeros(1000, 1000)[0].clone()", []),
    ],
)
def test_warnings(prompt, code, kinds):
    step = prompt.run(code)
    assert (step.error, [warning.kind for warning in step.warnings]) == (None, kinds)


def test_variables_are_grouped_by_memory_and_say_which_really_overlap(prompt):
    prompt.run(
        "del y, a", "even, odd = x[:, ::2], x[:, 1::2]", "tail = torch.from_numpy(x.numpy()[2, 3:])", "z = x + 1"
    )
    rows = prompt.ask(ListVariables()).rows.values()
    assert [(row.group, row.name, row.overlaps) for row in rows if row.name != "z"] == [
        ("S1", "x", ("even", "odd", "tail")),
        ("S1", "even", ("x",)),
        ("S1", "odd", ("x", "tail")),
        ("S1", "tail", ("x", "odd")),
    ]


def test_storages_are_numbered_in_the_order_of_their_names(empty_prompt):
    empty_prompt.run("q, k, v = torch.ones(1), torch.ones(1), torch.ones(1)")
    assert [empty_prompt.details(name).facts.storage for name in "qkv"] == ["S1", "S2", "S3"]


def test_an_earlier_step_shows_the_values_that_it_had(prompt):
    prompt.run("x.zero_()", "del x, y")
    assert [cell.value for cell in prompt.cells(step=1)] == list(range(12))


def test_looking_keeps_nothing_alive(prompt):
    prompt.run("big = torch.zeros(100, 1000)", "rearrange(big, 'a b -> (b a)')", "big.t().view(-1)", "big")
    storage = weakref.ref(prompt["big"].untyped_storage())
    gc.disable()
    try:
        prompt.preview("big.t()")
        prompt.run("del big")
        assert storage() is None
    finally:
        gc.enable()
    assert "freed" in prompt.details(step=4).facts.note


@pytest.mark.parametrize("code", ["exit()", "input()", "breakpoint()", "1 +* 2", "torch.ones(10**7, 10**7)", "(" * 500])
def test_a_mistake_is_an_error_and_costs_no_variable(prompt, code):
    assert prompt.run(code).error.message
    assert prompt.run("print(int(x.sum()))").output == "66"


def test_output_from_python_and_from_c_stays_in_order(prompt):
    assert prompt.run("import os", "(print('a'), os.write(2, b'b\\n'), print('c')) and None").output == "a\nb\nc"
    assert prompt.run("print('x' * 10**7)").output.endswith("(cut)")


def test_touching_files_is_noticed_but_importing_is_not(prompt, tmp_path):
    assert prompt.run(f"open({str(tmp_path / 'log')!r}, 'w').close()").replay.touched_files
    assert prompt.run(f"torch.save(x, {str(tmp_path / 'x.pt')!r})").replay.touched_files
    assert not prompt.run("import colorsys").replay.touched_files


def test_only_a_flat_view_is_offered_in_storage_order(prompt):
    """With more dims it would have the right shape, and mix heads with tokens."""
    assert [fix.bytes for fix in prompt.run("y.view(12)").error.fixes] == [48, 48, 0]
    merged = prompt.run("heads = torch.ones(2, 4, 6, 8)", "heads.transpose(1, 2).view(2, 6, 32)")
    assert all(fix.bytes for fix in merged.error.fixes)


def test_a_failed_view_keeps_the_tensor_that_it_was_called_on(prompt):
    step = prompt.run("(x + 1).t().view(-1)")
    details = prompt.details(step=prompt.count, stage=step.operand)
    assert (details.name, details.facts.layout.stride, step.name) == ("(x + 1).t()", (1, 4), None)
    assert [cell.value for cell in prompt.cells(step=prompt.count, stage=step.operand)][:3] == [1, 5, 9]
    assert prompt.run("y.view(-1)").name == "y"


def test_an_error_in_the_users_file_names_its_line(prompt, tmp_path, monkeypatch):
    (tmp_path / "their_layers.py").write_text("import torch\ndef run(x):\n    return torch.nn.Linear(9, 9)(x)\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert prompt.run("import their_layers", "their_layers.run(x)").error.where.startswith("their_layers.py, line 3:")


def test_a_listed_name_that_is_not_python_is_spelled_out(prompt):
    prompt.run("net = nn.Sequential(nn.Linear(2, 2))", "many = [x]")
    assert "net[0].weight" in prompt.run("w = net.0.weight").error.explanation
    assert "many[0].shape" in prompt.run("many.0.shape").error.explanation


def test_meta_tensors_cost_bytes_only_as_the_result(prompt):
    assert prompt.run("m = nn.Linear(64, 64, device='meta')").allocated == 0
    assert prompt.run("m.weight.t().contiguous()").allocated == 64 * 64 * 4


def test_the_values_of_a_sparse_tensor_are_a_view(prompt):
    assert prompt.run("s = torch.eye(3).to_sparse()", "s.values()").effect == "view"
    assert prompt.run("torch.eye(3).to_sparse().values()").effect == "new"


def test_an_array_whose_tensor_moved_is_not_read(prompt):
    prompt.run("t = torch.arange(4.)", "lent = t.numpy()", "t.share_memory_()")
    facts = prompt.details("lent").facts
    assert facts.layout is None and "moved" in facts.note


def test_a_progress_bar_leaves_its_last_state(prompt):
    assert prompt.run(r"print('\r0 %\r100 %\r\ndone')").output == "100 %\ndone"


@pytest.mark.parametrize("side", [7, 14, 28, 32, 56, 224])
def test_the_channels_of_an_image_differ_in_hue(prompt, side):
    prompt.run(f"pixel = torch.zeros(3, {side}, {side})[:, 0, 0]")
    assert len({cell.hue % HUES for cell in prompt.cells("pixel")}) == 3
