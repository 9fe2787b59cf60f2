"""The Dtypes pane, driven by keys and clicks."""

import asyncio
import random

import pytest

from tensorscope.core.errors import InputError, Interrupted
from tensorscope.core.formats import FORMATS
from tensorscope.protocol.cast import CastProgress, CastWorkspace
from tensorscope.ui.pane import OpenPane
from tests.harness import SIZES, InlineEngine, running, synchronous

VIEWS = ("bits", "block", "all", "ranges", "precision", "finfo", "values", "sum", "tensor", "cast")


def dtypes(size=(80, 24), engine=None, code=(), **settings):
    return running(size, engine, code=code, pane="dtypes", settings=settings)


def line_with(ui, needle):
    return next(line for line in ui.text.splitlines() if needle in line)


@pytest.mark.parametrize("size", SIZES)
@synchronous
async def test_snapshot(size, assert_snapshot):
    async with dtypes(size, value="1e-8") as ui:
        assert "underflow" in line_with(ui, "│ float16 ") and "+0.12 %" in line_with(ui, "▸bfloat16")
        assert_snapshot(f"dtypes/{size[0]}x{size[1]}.svg", ui.svg)


@synchronous
async def test_flipping_stepping_and_jumping():
    async with dtypes() as ui:
        await ui.press("space")
        assert "0x3dcc as bfloat16" in ui.text and "exactly  0.099609375" in ui.text
        await ui.press("home", "space", "+")
        assert "0xbdcb" in ui.text
        await ui.click("[1]")
        assert "0x3dcb" in ui.text
        await ui.press("ss")
        assert "the smallest subnormal as bfloat16" in ui.text and "0x0001" in ui.text
        await ui.press("SS", "-")
        assert "0x8001" in ui.text


@synchronous
async def test_a_number_survives_a_trip_through_other_formats():
    async with dtypes(value="1/3") as ui:
        await ui.press("]" * 8)
        assert "1/3 as float4_e2m1fn_x2" in ui.text
        await ui.press("d", "fp64", "enter")
        assert "exactly  0.333333333333333314829616256247390992939472198486328125" in ui.text
        assert "0101" * 13 in line_with(ui, "01111111101 ")
        await ui.click("float16 ")
        await ui.press("enter", "0x3c00", "enter", "down")
        assert "1 as bfloat16" in ui.text and "0x3f80" in ui.text


@synchronous
async def test_bad_input_is_named_and_the_last_good_value_stays():
    async with dtypes(value="0.5") as ui:
        for text, cause in (("1e99999", "beyond"), ("0x1ffff", "needs 17 bits"), ("[v]", "'[v]'")):
            await ui.press("enter", text, "enter", "escape")
            assert any(cause in note.message for note in ui.app._notifications)
            assert "0.5 as bfloat16" in ui.text and "value: 0.5" in ui.text
        for bad in ({"dtype": "fp17"}, {"dtype": "int8", "value": "0x100"}, {"value": "1", "view": "x"}, {"bit": "16"}):
            with pytest.raises(InputError):
                await ui.app.open_pane("dtypes", bad)
        assert "0.5 as bfloat16" in ui.text


@synchronous
async def test_bits_from_memory_keep_their_payload_and_source_until_edited():
    async with dtypes(view="sum") as ui:
        element = {"dtype": "float32", "value": "0xffc00abc", "source": "y[2, 1]", "tensor": "y", "index": "2,1"}
        ui.app.post_message(OpenPane("dtypes", element))
        await ui.settle()
        await ui.press("down", "up")
        assert "y[2, 1] in memory, as float32" in ui.text and "bytes bc 0a c0 ff" in ui.text
        await ui.press("space")
        assert "y[2, 1]" not in ui.text and "0xffc00abd" in ui.text


@synchronous
async def test_integers_wrap_and_complex_numbers_have_two_parts():
    async with dtypes(dtype="int8", value="max") as ui:
        await ui.press("+")
        assert "exactly  -128" in ui.text and "wrapped" in ui.text
        await ui.app.open_pane("dtypes", {"dtype": "complex64", "value": "0xc00000003f800000"})
        await ui.press("right")
        assert "imaginary part" in ui.text and "exactly  -2" in ui.text
        await ui.press("space")
        assert "0x400000003f800000" in ui.text


@synchronous
async def test_the_editor_works_while_the_engine_is_silent():
    class Silent(InlineEngine):
        loaded = None

        async def ask(self, request, on_progress=None):
            if self.loaded:
                await self.loaded.wait()
            return await super().ask(request, on_progress)

    engine = Silent()
    async with dtypes(engine=engine) as ui:
        engine.loaded = asyncio.Event()
        await ui.pilot.press("enter", *"0.3", "enter")
        await ui.pilot.pause(0.1)
        assert "exactly  0.30078125" in ui.text and "torch agrees" not in ui.text
        engine.loaded.set()
        await ui.settle()
        assert "torch agrees" in ui.text


@synchronous
async def test_the_list_of_values_and_the_sum():
    async with dtypes(dtype="e4m3", value="max", view="values") as ui:
        await ui.press("up", "right")
        assert "▸240" in ui.text
        await ui.click("176")
        assert "0x73 is 176" in ui.text
        await ui.press("v")
        assert "stalls after 16" in line_with(ui, "▸e4m3fn") and "stalls after 256" in line_with(ui, "│ bfloat16")
        await ui.press("enter", "0.25", "enter")
        assert "should be 2500" in ui.text and "At 4, e4m3fn's values are 0.5 apart" in ui.text


@synchronous
async def test_tensors_are_weighed_and_ranked(assert_snapshot):
    code = ("fine = torch.tensor([1., .3])", "small = torch.logspace(-10, 0, 200, dtype=torch.float64)")
    async with dtypes(code=code, dtype="fp16", view="tensor") as ui:
        assert "small · float64 · 200 values" in ui.text
        assert line_with(ui, "▸float16").split()[1:4] == ["400", "B", "50"]
        await ui.press("v", "right", "left", "down")
        assert_snapshot("dtypes/cast-view.txt", ui.text.partition("\n")[2])
        await ui.app.open_pane("dtypes", {"tensor": "gone"})
        await ui.settle()
        assert "There is no tensor named 'gone'" in ui.text


@synchronous
async def test_the_cast_view_is_one_key_away_and_opens_its_rows():
    code = ("mask = torch.ones(99)", "w = torch.tensor([.3])", "v = torch.tensor([.33])")
    async with dtypes(code=code, dtype="e4m3") as ui:
        assert "c cast" in ui.text.splitlines()[-1]
        await ui.press("c")
        assert "[cast]" in ui.text and " bits block all" in ui.text
        assert "1 tensor loses nothing; without it the error is 4.17 %." in ui.text
        await ui.press("down", "down", "down", "enter")
        assert "[tensor]" in ui.text and "mask · float32 · 99 values" in ui.text
        await ui.press("c", "home", "enter")
        assert "[tensor]" in ui.text and "· float32 · 1 value" in ui.text


@synchronous
async def test_the_same_keys_choose_the_dtype_in_every_view():
    async with dtypes() as ui:
        for view in VIEWS:
            assert f"[{view}]" in ui.text and "[ ] dtype" in ui.text.splitlines()[-1]
            await ui.press("[")
            chosen = ui.app.pane.selection.target.name
            assert chosen == ("mxfp6_e3m2" if view == "block" else "float16")
            await ui.press("]", "v")


@synchronous
async def test_a_long_value_keeps_its_exponent_in_sight():
    async with dtypes(value="1.1920928955078125e-7") as ui:
        assert line_with(ui, "[bits]").endswith("cast │ value: 1.1…e-7")
        await ui.press("enter", "end", "0", "enter")
        assert "1.1920928955078125e-70 as bfloat16" in ui.text


@synchronous
async def test_a_large_cast_waits_for_a_key_shows_progress_and_can_be_stopped():
    class Slow(InlineEngine):
        stop = None

        async def ask(self, request, on_progress=None):
            if isinstance(request, CastWorkspace) and self.stop:
                on_progress(CastProgress("big", 0.4))
                self.busy = True
                await self.stop.wait()
                self.busy, self.stop = False, None
                raise Interrupted("Interrupted.")
            return await super().ask(request, on_progress)

        def interrupt(self):
            self.stop.set()

    engine = Slow()
    async with dtypes(engine=engine, code=("big = torch.zeros(1_000_000)",), view="tensor") as ui:
        assert "Press r to read and cast 1M values" in ui.text and "2 MB" in line_with(ui, "▸bfloat16")
        engine.stop = asyncio.Event()
        await ui.pilot.press("r")
        while not engine.busy:
            await ui.pilot.pause(0)
        assert "40 %  big" in ui.text
        await ui.press("ctrl+c")
        assert "Stopped." in ui.text
        await ui.press("r")
        assert line_with(ui, "▸bfloat16").split()[3:6] == ["0", "0", "0"]


@pytest.mark.parametrize("size", [(60, 18), (200, 50)])
@synchronous
async def test_every_view_takes_any_format_and_value(size):
    rng = random.Random(size[0])
    values = ["nan", "-inf", "-0", "1e9999", "-1e-9999", "max", "0x1", "0.1"]
    async with dtypes(size, code=("x = torch.tensor([1e-30, 1e30, torch.nan])",)) as ui:
        for place, fmt in enumerate(FORMATS):
            view = VIEWS[place % len(VIEWS)] if place % 2 else rng.choice(VIEWS)
            await ui.app.open_pane("dtypes", {"dtype": fmt.name, "value": rng.choice(values), "view": view})
            await ui.settle()
            assert f"[{view}]" in ui.text
        assert not ui.app._notifications
