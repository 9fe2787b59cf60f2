import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from textual import events

from tests.harness import SIZES, running, synchronous

MERGE = ("x = torch.arange(48.).view(2, 2, 3, 4)", "y = rearrange(x, 'b h s d -> b s (h d)')")


async def enter(ui, *lines):
    for line in lines:
        ui.app.post_message(events.Paste(line))
        await ui.settle()
        await ui.press("enter")


@pytest.mark.parametrize("size", SIZES)
@synchronous
async def test_snapshots(size, assert_snapshot):
    name = "tensor/{}x{}".format(*size)
    async with running(size) as ui:
        await ui.press("escape", "down", "down", "right")
        assert_snapshot(f"{name}.svg", ui.svg)
        await ui.press("enter")
        await enter(ui, "y.view(12)")
        assert_snapshot(f"{name}-failed-view.txt", ui.text)
        await enter(ui, *MERGE)
        await ui.press("ctrl+t", "right", "right", "right")
        assert_snapshot(f"{name}-stages.txt", ui.text)


@synchronous
async def test_one_cursor_links_the_grid_and_the_storage():
    async with running() as ui:
        await ui.press("escape", "j", "l", "l")
        assert "y[1, 2] → 0 + 1×1 + 2×4 = slot 9" in ui.text
        await ui.press("tab", "left")
        assert "y[0, 2]" in ui.text and ui.text.count("[8]") == 2
        await ui.click("3     3      7", nudge=13)
        assert "y[3, 1]" in ui.text
        await ui.click("S1 x, y", nudge=22)
        assert "y[2, 0] → 0 + 2×1 + 0×4 = slot 2" in ui.text
        await ui.press("g", "slot 5", "enter")
        assert "y[1, 1]" in ui.text
        await ui.press("g", "9, 9", "enter")
        assert "not within the shape (4, 3)" in ui.text


@synchronous
async def test_a_billion_elements_can_be_reached():
    async with running(code=("big = torch.arange(65536.).as_strided((32768, 32768), (1, 1))",)) as ui:
        await ui.press("escape", "g", "-1, -1", "enter")
        assert "big[32767, 32767]" in ui.text and "[65534]" in ui.text


@synchronous
async def test_slices_and_folded_vectors():
    async with running(code=("x = torch.arange(2400).view(2, 3, 20, 20)",)) as ui:
        await ui.press("escape", "z", "]", "d", "]")
        assert "x[1, 1, 0, 0]" in ui.text and "[‹1›, 1, 0:" in ui.text and "[ ] slices" in ui.text
        await ui.press("enter")
        await enter(ui, "v = torch.arange(23)")
        await ui.press("escape", *["down"] * 6)
        assert "v[22]" in ui.text and "slices" not in ui.text


@synchronous
async def test_the_walk_visits_elements_in_reading_order():
    async with running() as ui:
        await ui.press("escape", "g", "3, 0", "enter", "w")
        while "y[3, 2]" not in ui.text:
            await ui.pilot.pause(0.05)
        assert not ui.app.query_one("TensorView").stop_walk()


@synchronous
async def test_grid_keys_write_real_code():
    async with running((120, 40)) as ui:
        await ui.press(
            "escape", "c", "t", "r", "(b a)", "enter", "escape", "v", "2, 6", "enter", "escape", "p", "enter"
        )
        assert [step.code for step in ui.app.shared.session.steps[2:]] == [
            "z = y.contiguous()",
            "w = z.transpose(0, 1)",
            "u = rearrange(w, 'a b -> (b a)')",
            "v = u.view(2, 6)",
            "t1 = v.permute(1, 0)",
        ]
        await ui.press("escape", "b")
        assert "t1[0, 0]" in ui.text and "[F3 Dtypes]" in ui.text


@synchronous
async def test_a_preview_comes_and_goes():
    async with running() as ui:
        await ui.press("y.flatten()")
        assert "would copy 48 B → shape (12,)" in ui.text and "preview: y.flatten()" in ui.text
        await ui.press("ctrl+c")
        assert "y · float32 (4, 3)" in ui.text and "would copy" not in ui.text


@synchronous
async def test_blocks_history_and_completion():
    async with running() as ui:
        await ui.press("for i in (2, 3):", "enter", "print(i * 111)", "enter", "enter")
        assert "222" in ui.text and "333" in ui.text and "y · float32" in ui.text
        await ui.press("y.contig", "tab", "()", "enter", "up", "up", "enter")
        assert [step.code[:12] for step in ui.app.shared.session.steps[3:]] == ["y.contiguous", "for i in (2,"]


@synchronous
async def test_undo_and_redo_an_in_place_write():
    async with running() as ui:
        await enter(ui, "x[1, 1] = 777")
        assert "777*" in ui.text
        await ui.press("ctrl+z")
        assert "777" not in ui.text
        await ui.press("ctrl+y", "ctrl+t", "up", "up")
        assert "step 1: x" in ui.text and "777" not in ui.text.split("Steps")[0] and " 5 " in ui.text


@synchronous
async def test_user_text_stays_text():
    async with running((120, 40)) as ui:
        await enter(ui, "d = {'[/]': x}", r"print('[bold]a\x1b[2J')", "x[a==1]")
        assert r"[bold]a\x1b[2J" in ui.text and "x[a==1]" in ui.text and "d.[/]" in ui.text
        assert "\x1b" not in ui.text


@synchronous
async def test_saved_steps_reopen(tmp_path):
    path = tmp_path / "my steps é.py"
    async with running() as ui:
        await enter(ui, "z = torch.randn(2, 2)", "y.view(12)")
        before = ui.text.split("Steps")[0]
        await ui.press("ctrl+s", "ctrl+u", str(path), "enter")
        assert "Saved 4 steps" in ui.text
    async with running(file=str(path)) as ui:
        assert ui.text.split("Steps")[0] == before


@synchronous
async def test_open_a_file_and_filter_its_tensors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({"layers": [{"w": torch.full((2,), float(n))} for n in range(500)]}, "run.pt")
    np.arange(300, 306, dtype="uint16").tofile("tokens.bin")
    async with running() as ui:
        await ui.press("ctrl+o", "ru", "tab", "enter", "ctrl+t", "end")
        assert "layers.499.w · float32" in ui.text
        await ui.press("/", "321", "enter", "enter", "c")
        assert ui.app.shared.session.steps[-1].code == "z = layers[321].w.contiguous()"
        await ui.press("ctrl+o", "absent.pt", "enter")
        assert "absent.pt" in ui.text
        await ui.press("ctrl+o", "tokens.bin", "enter", "enter")
        assert "tokens · " in ui.text and "[300]" in ui.text


@synchronous
async def test_a_file_opens_on_its_first_tensor_with_layers_in_order(tmp_path):
    save_file({f"h.{n}.w": torch.ones(2) for n in range(12)}, tmp_path / "model.safetensors")
    async with running((120, 40)) as ui:
        await ui.press("ctrl+o", str(tmp_path / "model.safetensors"), "enter")
        assert "h.0.w · float32" in ui.text
        assert ui.text.index("h.2.w") < ui.text.index("h.10.w")


@synchronous
async def test_a_script_opens_on_the_failure_that_caused_the_rest():
    async with running(code=("x = torch.ones(3, 4)", "z = x.t().view(-1)", "w = z * 2", "print(w)")) as ui:
        assert "▸ 2  z = " in ui.text and "step 2: x.t() · float32 (4, 3)" in ui.text


@synchronous
async def test_else_finds_its_own_depth_and_answers_stay_in_sight():
    async with running() as ui:
        for line in (
            "def f(n):",
            "if n:",
            "return 'some'",
            "else:",
            "for _ in ():",
            "n = 1",
            "else:",
            "return 'no'",
            "",
        ):
            await ui.press(*[line] * bool(line), "enter")
        await ui.press("f(0)", "enter", "f(1)", "enter")
        assert "→ 'no'" in ui.text and "'some'" in ui.text


@synchronous
async def test_a_second_file_says_what_it_replaced(tmp_path):
    torch.save({"model": {"fc.weight": torch.ones(2, 2), "fc.bias": torch.ones(2)}}, path := tmp_path / "a.pt")
    async with running(file=str(path)) as ui:
        await ui.press("ctrl+o", str(path), "enter")
        assert "This replaced model." in ui.text
        await ui.press("nn.ModuleDict({'fc': nn.Linear(2, 2)}).load_state_dict(model)", "enter")
        assert "All keys matched" in ui.text
        await ui.press("len(model), model['fc.bias'] is model.fc.bias, 'fc.nothing' in model", "enter")
        assert "(2, True, False)" in ui.text
