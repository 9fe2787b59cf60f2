"""The picture of how a result was made: what is lit, what a dot stands for, and the keys that change them."""

import contextlib
import random
from dataclasses import replace

import pytest

from tensorscope.core.errors import InputError
from tensorscope.render.tensor import palette
from tensorscope.render.tensor.lines import length
from tensorscope.render.tensor.needs import next_need
from tensorscope.render.tensor.page import Heights, Page
from tensorscope.render.tensor.scene import Scene
from tensorscope.ui.panes.tensor import choices
from tests.harness import running, synchronous
from tests.tensor.test_pane import enter

PRODUCT = ("a = torch.arange(6.).view(2, 3)", "b = torch.arange(12.).view(3, 4)", "c = a @ b")


def filled(prompt, scene, size):
    page = Page(scene, size[0], Heights.within(size[1]))
    while need := next_need(page):
        need.take(prompt.ask(need.request))
    return page


def symbols(page, picture):
    """Without colours, each character of a heat map by the element that a click on it selects."""
    plan = page.drawing(picture)
    rows = enumerate("".join(part.text for part in line) for line in plan.lines())
    return {index: mark for y, row in rows for x, mark in enumerate(row) if (index := plan.index_at(x, y))}


def without_colours(prompt, name):
    scene = Scene(prompt.details(name))
    scene.set_look(replace(scene.result.look, is_plain=True))
    return scene


@synchronous
async def test_a_product_is_drawn_with_its_inputs_and_their_memory():
    async with running(code=PRODUCT) as ui:
        await ui.press("escape", "down", "right")
        grids, storage = ui.text.split("╭─ Storage")
        assert "c[1, 1] = 3×1 + 4×5 + 5×9 = 68" in grids and grids.count("‹") == 6 and "[68]" in grids
        a, b = (next(line for line in storage.splitlines() if label in line) for label in ("S1 a", "S2 b"))
        assert "‹3› ‹4› ‹5›" in a and "side by side" in a
        assert "‹1›  2   3   4  ‹5›  6   7   8  ‹9›" in b and "4 slots apart" in b
        ruler, c = (next(line for line in storage.splitlines() if label in line) for label in ("slot ", "S3 c"))
        assert ruler.index("5") == a.index("5") == b.index("5") == c.index("8]"), "last digits stand in a column"
        assert "48 FLOPs on 104 B moved: 0.46 a byte, so an H100 waits for memory" in storage

        await ui.press("i", "i", "right", "right")
        assert "c[1, 3] = 3×3 + 4×7 + 5×11 = 92" in ui.text, "the result follows a cursor in b"
        await ui.press("f")
        assert "a (2, 3)" not in ui.text and "min 20" in ui.text and "max 92" in ui.text
        await ui.press("o")
        assert "the slot that an element started in" in ui.text
        await ui.press("m")
        assert "2x3x4" in ui.text and ui.app.pane.form.fields["dtype"].value == "fp32"


@synchronous
async def test_values_gradients_and_what_cannot_be_followed():
    async with running((120, 40)) as ui:
        assert "F7 has lessons" in ui.text and "the slot that an element started in" in ui.text
        await enter(ui, "days = 6.3e24 / (989.4e12 * 0.5 * 1024 * 86400)", "x[:, :2] + 1")
        assert "= 143.9" in ui.text and "F7 has lessons" not in ui.text
        assert ui.text.count("▸") == 1, "a result without a name marks its step, and no variable"
        await ui.press("escape", "i", "end")
        assert "x[0, 3] · No element of the result was made from it." in ui.text
        await ui.press("enter")
        await enter(ui, "z = x * x.max().item()")
        assert "Not followed." in ui.text and "‹" not in ui.text.split("Storage")[0]
        await enter(ui, "w = torch.full((3,), 7., requires_grad=True)", "(w * w * 301).sum().backward()")
        assert "[7]" in ui.text and "[4214]" in ui.text and "w.grad · float32" in ui.text


@synchronous
async def test_one_nan_and_one_infinity_in_a_million_are_drawn_counted_and_reached():
    async with running(
        code=(
            "w = torch.rand(1000, 1000)",
            "w[[700, 200], [123, 800]] = torch.tensor([torch.nan, -torch.inf])",
            "v = w.clone()",
        )
    ) as ui:
        await ui.press("escape", "f", "o")
        grid = [line[:46] for line in ui.text.splitlines()[2:9]]
        assert "".join(grid).count("N") == "".join(grid).count("I") == 1 and "NaN 1" in ui.text
        await ui.press("n", "z")
        assert "v[700, 123]" in ui.text and "[nan]" in ui.text.split("Storage")[0]


@pytest.mark.parametrize("size", [(78, 14), (78, 17), (78, 20), (78, 24), (120, 23)])
def test_storages_that_only_just_fit_are_whole_and_under_their_own_slot_numbers(prompt, size):
    prompt.run("a = torch.arange(12.).view(3, 4)", "b = torch.arange(16.).view(4, 4) - 6", "c = a @ b")
    page = filled(prompt, Scene(prompt.details("c")), size)
    rows = ["".join(part.text for part in line) for line in page.strip.lines()]
    at = next(n for n, row in enumerate(rows) if " b " in row)
    assert "‹-6›" in rows[at] and " 9 " in rows[at] and not any("map" in row for row in rows)
    numbers = [row for row in rows[:at] if row.startswith(" slot")]
    assert not numbers or numbers[-1].index("15") + 1 == rows[at].rindex("9")


@pytest.mark.parametrize(("value", "words"), [("torch.nan", "no finite value · 6 NaN"), ("7.", "every value is 7")])
def test_the_colour_key_gives_no_range_where_there_is_none(prompt, value, words):
    prompt.run(f"t = torch.full((2, 3), {value})")
    key = "".join(part.text for part in filled(prompt, Scene(prompt.details("t")), (80, 16)).lines()[-1])
    assert words in key and "by value" not in key


def test_a_large_mask_is_a_triangle_and_a_huge_tensor_says_that_it_is_sampled(prompt):
    prompt.run("m = torch.ones(1024, 1024).tril()", "big = torch.arange(65536.).as_strided((32768, 32768), (1, 1))")
    scene = without_colours(prompt, "m")
    marks = symbols(filled(prompt, scene, (120, 30)), scene.result)
    assert {mark for (row, column), mark in marks.items() if row > column + 100} == {"#"}
    assert {mark for (row, column), mark in marks.items() if column > row + 100} == {"·"}
    for name, is_sampled in (("m", False), ("big", True)):
        text = "".join(
            part.text for line in filled(prompt, Scene(prompt.details(name)), (80, 15)).lines() for part in line
        )
        assert ("sampled" in text) == is_sampled


@pytest.mark.parametrize("dims", [(1, 2), (2, 1), (0, 2), (2, 0)])
def test_dots_show_the_elements_of_the_chosen_dims(prompt, dims):
    prompt.run("t = torch.ones(12, 14, 16)", "t[5, 7, 9] = torch.nan", "u = t.clone()")
    scene = without_colours(prompt, "u")
    choices.configure(scene, {"inputs": "no", "colour": "value", "dims": "{}, {}".format(*dims)})
    scene.result.zoom, scene.result.show_cursor = 1, False
    scene.result.go_to_index((5, 7, 9))
    found = [index for index, mark in symbols(filled(prompt, scene, (100, 44)), scene.result).items() if mark == "N"]
    assert found and all(
        0 <= want - got <= (dim == dims[0]) for dim, (want, got) in enumerate(zip((5, 7, 9), found[0], strict=True))
    )


def test_dots_light_the_keys_that_a_causal_query_sees(prompt):
    prompt.run("q, k, v = torch.rand(3, 1, 2, 20, 12)", "o = F.scaled_dot_product_attention(q, k, v, is_causal=True)")
    scene = without_colours(prompt, "o")
    scene.result.go_to_index((0, 1, 9, 2))
    page = filled(prompt, scene, (120, 30))
    q, k, v = ({index for index, mark in symbols(page, each).items() if mark == "*"} for each in scene.inputs)
    # A character holds two rows, and a click selects the upper one.
    assert q == {(0, 1, 8, d) for d in range(12)}
    assert k == {(0, 1, s, d) for s in range(0, 10, 2) for d in range(12)}
    assert v == {(0, 1, s, 2) for s in range(0, 10, 2)}


@pytest.mark.parametrize("code", ["img = rgb.expand(4, 6, 3)", "img = rgb[:, None, None].expand(3, 4, 6)"])
def test_a_dim_of_three_becomes_the_colours(prompt, code):
    prompt.run("rgb = torch.tensor([200, 100, 50], dtype=torch.uint8)", code)
    scene = Scene(prompt.details("img"))
    choices.configure(scene, {"colour": "image"})
    lines = filled(prompt, scene, (80, 15)).drawing(scene.result).lines()
    assert {part.style.bgcolor.triplet for line in lines for part in line if "█" in part.text} == {(200, 100, 50)}


@pytest.mark.parametrize("is_dark", [True, False])
def test_zero_each_sign_nan_and_infinity_differ_even_among_sixteen_colours(is_dark):
    values = (0, 1, -1, float("nan"), float("inf"), -float("inf"))
    colours = [palette.of_value(value, -1, 1, is_dark) for value in values] + [
        palette.of_value(1, -1, 1, is_dark, True)
    ]
    assert len({palette.flat_colours().get(colour) for colour in colours}) == len(colours)
    assert palette.of_value(1e-30, -1, 1, is_dark) not in (colours[0], palette.of_value(-1e-30, -1, 1, is_dark))


@pytest.mark.parametrize(
    "setting", [{"dims": "0"}, {"dims": "1, -1"}, {"dims": "0, 7"}, {"zoom": "far"}, {"colour": "image"}]
)
def test_a_bad_setting_is_refused(prompt, setting):
    with pytest.raises(InputError):
        choices.configure(Scene(prompt.details("x")), setting)


@pytest.mark.parametrize(
    "code",
    [
        "torch.rand(300).cumsum(0)",
        "x.sum()",
        "torch.rand(70, 3, 5, 9)[:, :, 1:] * x[0, 0]",
        "nn.TransformerEncoderLayer(4, 2, 8).eval()(x)",
        "torch.cat([x, y.t(), x[:0], x.expand(2, 3, 4)[0]]).repeat(9, 30)",
        "torch.ones(1, 1, 3, 1) + x[:1, :1]",
        "a[::-1]",
    ],
)
def test_every_choice_fills_the_page_exactly_and_keeps_the_cursor_within_reach(prompt, code):
    assert prompt.run(f"z = {code}").error is None
    scene, chance = Scene(prompt.details("z")), random.Random(code)
    for _ in range(18):
        size = chance.randint(60, 210), chance.randint(3, 40)
        page = Page(scene, size[0], Heights.within(size[1]))
        scene.activate(chance.choice(page.pictures))
        choices.zoom(page, chance.choice((-1, 0, 1, 1)))
        if plan := page.drawing(scene.active):
            scene.active.go_to_index(plan.moved(chance.randint(-2, 5), chance.randint(-2, 5)))
            scene.cursor_moved()
        with contextlib.suppress(InputError):
            chance.choice([*choices.BY_KEY.values()])(scene)
        page = filled(prompt, scene, size)
        assert list(map(length, page.lines())) == [size[0]] * size[1]
        place = chance.randrange(size[0]), chance.randrange(size[1])
        if (found := page.index_at(*place)) and found[1] is not None:
            assert found[0].layout.nearest(found[1]) == found[1]
        if found := page.slot_at(*place):
            assert 0 <= found[1] < found[0].facts.slots


@pytest.mark.parametrize("shape", [(5000, 60), (60, 5000)])
def test_the_short_side_of_a_narrow_matrix_is_still_drawn_in_detail(prompt, shape):
    prompt.run(f"w = torch.zeros{shape}")
    page = filled(prompt, Scene(prompt.details("w")), (200, 40))
    short, long = sorted(page.drawing(page.scene.result).scale.blocks)
    assert 30 <= short < long


def test_the_cursor_leaves_an_input_that_no_longer_fits(prompt):
    prompt.run("b, c, d = x + 1, x + 2, x + 3", "e = x + b + c + d")
    scene = Scene(prompt.details("e"))
    scene.activate(filled(prompt, scene, (200, 30)).pictures[3])
    assert scene.active.name == "d"
    filled(prompt, scene, (60, 20))
    assert scene.active is scene.result


def test_no_other_elements_sources_stay_lit_while_the_engine_is_busy(prompt):
    prompt.run(*PRODUCT)
    scene = Scene(prompt.details("c"))
    filled(prompt, scene, (80, 15))
    assert [set(each.lit_slots) for each in scene.inputs] == [{0, 1, 2}, {0, 4, 8}]
    scene.result.go_to_index((1, 3))
    scene.link(is_engine_free=False)
    assert not any(each.lit_slots for each in scene.inputs)


@pytest.mark.gpu
def test_a_product_on_a_gpu_is_drawn_as_on_the_cpu(prompt):
    pages = []
    for device in ("cpu", "cuda"):
        prompt.run(
            f"m = torch.ones(300, 300, dtype=torch.bfloat16, device={device!r}).tril()", "p = m[:, :64] @ m[:64]"
        )
        scene = without_colours(prompt, "p")
        scene.result.go_to_index((200, 30))
        page = filled(prompt, scene, (120, 30))
        pages.append(
            [scene.result.statistics, scene.sources_here.working, *(symbols(page, each) for each in page.pictures)]
        )
    assert pages[0] == pages[1] and pages[0][0].high == 64
