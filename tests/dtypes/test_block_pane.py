"""Block formats in the Dtypes pane."""

import pytest

from tensorscope.core.errors import InputError
from tensorscope.core.formats.blocks import BLOCK_FORMATS
from tensorscope.ui.panes.dtypes import measuring_view
from tests.dtypes.test_pane import dtypes, line_with
from tests.harness import running, synchronous

WEIGHTS = (
    "w = torch.arange(4096.).sin().view(32, 128); w[5, 70] = -90",
    "norm = torch.arange(64.).cos(); broken = torch.tensor([[1, torch.nan]] * 2)",
)


def row(ui, label):
    return line_with(ui, f"│ {label} ").strip("│").split()[1:]


@synchronous
async def test_an_outlier_erases_its_neighbours_until_it_is_edited(assert_snapshot):
    async with dtypes((120, 40), dtype="mxfp4") as ui:
        assert_snapshot("dtypes/block-120x40.svg", ui.svg)
        assert "erases 28 of its 31 neighbours" in ui.text and row(ui, "stored")[:4] == ["0", "0", "-4", "32"]
        await ui.press("s")
        assert "16 values share one scale" in ui.text and "erases 13 of its 15" in ui.text
        await ui.press("S", "right", "right", "right", "-")
        assert row(ui, "stored")[:4] == ["0", "0", "-2", "16"]
        await ui.press("enter", "3", "enter")
        assert row(ui, "stored")[:4] == ["0", "1", "-3", "3"]
        await ui.press("enter", "1 x", "enter", "escape")
        assert "'x'" in list(ui.app._notifications)[-1].message and row(ui, "value")[3] == "[3]"
        await ui.press("enter", "7 -1", "enter")
        await ui.click("nf4")
        assert "64 values share" in ui.text and row(ui, "bits") == ["1111", "0101"]
        for bad in ({"block": "fp16"}, {"values": "1 " * 129}, {"index": "1,2"}, {"scale": "0"}, {"matrices": "x"}):
            with pytest.raises(InputError):
                await ui.app.open_pane("dtypes", bad)
        assert row(ui, "value") == ["[7]", "-1"]


@synchronous
async def test_b_in_the_tensor_pane_brings_the_block_around_the_cursor():
    async with running(code=("w = torch.arange(80.).view(40, 2)", "w.T")) as ui:
        await ui.press("escape", "down", "end", "b")
        assert "result[1, 39] in memory" in ui.text and "[1, 32:40] as mxfp4" in ui.text
        await ui.press("b")
        assert row(ui, "value")[-3:] == ["75", "77", "[79]"] and "2^4 = 16" in ui.text
        settings = ui.app.pane.current_settings()
        await ui.app.open_pane("dtypes", {"tensor": "w", "index": "40,0", "view": "block"})
        await ui.settle()
        assert "no element [40, 0]" in list(ui.app._notifications)[-1].message
        await ui.app.open_pane("dtypes", settings)
        await ui.settle()
        assert row(ui, "value")[-1] == "[79]"


@synchronous
async def test_from_a_checkpoint_to_the_block_that_suffers(monkeypatch):
    monkeypatch.setattr(measuring_view, "_CASTS_UNASKED", 100)
    async with dtypes((100, 30), code=WEIGHTS, view="cast") as ui:
        assert "Press r" in ui.text and row(ui, "nvfp4")[:2] == ["4.53", "2,356"]
        await ui.press("r", "d", "mxfp4", "enter", "r")
        assert "broken already holds NaN" in ui.text and "3 tensors as mxfp4" in ui.text
        assert "less error than mxfp4" in ui.text and row(ui, "nvfp4")[:2] == ["per", "16"]
        assert row(ui, "bfloat16")[:2] == ["none", "16"], "a format that was measured before stands beside them"
        await ui.press("d", "int8", "enter", "s", "s", "r")
        assert "scale per row" in ui.text and row(ui, "mxfp8")[:2] == ["per", "32"]
        await ui.press("s", "s", "s", "d", "mxfp4", "enter", "m")
        assert "2 tensors as mxfp4 · without 1 vector" in ui.text and "│ norm" not in ui.text
        await ui.press("end", "enter", "enter")
        assert "w[5, 64:96] · One outlier, 90, erases its 31 neighbours" in ui.text and "[-90]" in ui.text


@synchronous
async def test_a_sum_can_be_kept_in_float32():
    async with dtypes(view="sum") as ui:
        assert "stalls after 256" in line_with(ui, "▸bfloat16")
        await ui.press("a")
        assert "kept in float32" in ui.text and "10000" in line_with(ui, "▸bfloat16")


@pytest.mark.parametrize("size", [(60, 18), (200, 50)])
@synchronous
async def test_every_block_format_takes_any_values(size):
    values = ["nan 0", "1e300 -1e-300 inf", " ".join(map(str, range(128))), "0"]
    async with dtypes(size) as ui:
        for place, fmt in enumerate(BLOCK_FORMATS):
            await ui.app.open_pane("dtypes", {"dtype": fmt.name, "values": values[place % len(values)]})
            await ui.press("end", "s")
            assert "[block]" in ui.text and f"─ {fmt.name} " in ui.text
        assert not ui.app._notifications
