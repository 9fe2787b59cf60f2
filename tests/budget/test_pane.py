import json

from tensorscope.ui.pane import OpenPane
from tests.budget.real_steps import saved, tiny
from tests.harness import running, synchronous

LLAMA = {"model": "llama-3-8b", "gpus": "8", "tokens": "1T", "price": "2", "zero": "1"}


@synchronous
async def test_snapshots(assert_snapshot):
    async with running((80, 24), pane="budget") as ui:
        assert "16.9 days on 8 × H100 SXM" in ui.text and "✓ Fits" in ui.text and "accumulate" not in ui.text
        assert_snapshot("budget/80x24.svg", ui.svg)
    async with running((120, 40), pane="budget", settings=LLAMA) as ui:
        assert_snapshot("budget/120x40.svg", ui.svg)


@synchronous
async def test_answers_follow_each_key_and_outlast_a_bad_value():
    async with running(pane="budget", settings={"view": "time", "params": "70B"}) as ui:
        await ui.press("tab", "down", "end", "backspace", "B")
        assert "6 × 70B parameters × 15B tokens" in ui.text
        await ui.press("x")
        assert "tokens: cannot read '15Bx'" in ui.text and "the last good answer" in ui.text
        assert "6.3e21" in ui.text
        assert [field.id for field in ui.app.query(".invalid")] == ["field-tokens"]
        await ui.press("backspace")
        assert "cannot read" not in ui.text and not ui.app.query(".invalid")


@synchronous
async def test_presets_views_and_scrolling_by_key():
    async with running((80, 18), pane="budget", settings={"params": "70B"}) as ui:
        assert "144 days" in ui.text and "Does not fit" in ui.text and "ZeRO 3" in ui.text
        await ui.press("tab", "pagedown", "escape", "v")
        assert "[time]" in ui.text and "124M parameters" in ui.text and "token file" not in ui.text
        await ui.press("pagedown")
        assert "token file" in ui.text
        await ui.click("left-out")
        assert "Restarts" in ui.text


@synchronous
async def test_a_choice_is_picked_by_typing_and_lets_no_letter_through():
    async with running(pane="budget") as ui:
        await ui.press("m")
        ui.app.query_one("#field-accumulate").editor.focus()
        await ui.press("tab")
        for word in ("sgd", "adam"):
            await ui.press(*word)
            assert f"‹{word}›" in ui.text
        await ui.press(*["shift+tab"] * 5, "1", "5", "q", "v", "t")
        assert "[F5 Budget]" in ui.text and "‹1›" in ui.text and "[overview]" in ui.text and "v view" not in ui.text
        await ui.press("enter", "V")
        assert "[left-out]" in ui.text


@synchronous
async def test_an_mfu_from_bench_replaces_a_throughput():
    async with running(pane="budget", settings={"params": "70B", "tokens-per-second": "1M"}) as ui:
        assert "41.5 %" in ui.text
        ui.app.post_message(OpenPane("budget", {"mfu": "0.25"}))
        await ui.settle()
        assert "288 days" in ui.text


@synchronous
async def test_a_config_is_opened_and_then_measured_in_train(tmp_path):
    path = tmp_path / "[b]é.json"
    path.write_text(json.dumps({"model_type": "gpt2", "n_layer": 1}))
    async with running(pane="budget") as ui:
        await ui.press("ctrl+o")
        ui.app.screen.line.value = str(path)
        await ui.press("enter")
        assert "46.5M parameters" in ui.text
        await ui.press("t")
        assert "[b]é.json · master precision · fake · N = 46,473,216" in ui.text and "exact" in ui.text
        assert "with nothing split" in ui.text


@synchronous
async def test_a_bad_setting_is_refused():
    async with running(pane="budget", settings={"gpus": "0"}) as ui:
        assert "gpus" in str(ui.app.failure)


@synchronous
async def test_a_model_without_a_formula_is_measured_and_follows_the_form(tmp_path):
    config = tiny("qwen3", num_hidden_layers=5)
    async with running(pane="budget", settings={"model": saved(tmp_path, config), "seq": "32"}) as ui:
        assert "Measured for" in ui.text and "✓ Fits" in ui.text
        await ui.press("e", "tab", "tab", "8")
        assert "for LoRA" in ui.text
        saved(tmp_path, {"model_type": "mamba"})
        await ui.press("enter")
        assert "has no attention" in ui.text and "the last good answer" in ui.text


@synchronous
async def test_a_setting_that_is_folded_away_stays_in_sight():
    async with running(pane="budget", settings={"model": "gpt2", "accumulate": "4"}) as ui:
        assert "The run · accumulate 4" in ui.text and "FSDP2" not in ui.text
        await ui.press("m")
        assert "FSDP2" in ui.text and "The run ·" not in ui.text
