from tests.harness import running, synchronous
from tests.tensor.test_pane import enter

NAN = (
    "b, d = torch.ones(3, requires_grad=True), torch.tensor([0., 4, -9], requires_grad=True)",
    "loss = (b + torch.where(d > 0, d.sqrt(), 0)).sum()",
    "loss.backward()",
)


@synchronous
async def test_a_newcomer_finds_why_a_gradient_is_nan(assert_snapshot):
    async with running(code=NAN) as ui:
        assert "d.grad · float32" in ui.text and "sqrt(-9) gave NaN" in ui.text and "starts here" in ui.text
        assert_snapshot("autograd/80x24-nan.txt", ui.text)
        await enter(ui, "x = torch.ones(2)")
        assert "Graph of" not in ui.text
        await ui.press("ctrl+t", "up", "up")
        assert "Graph of loss · keeps 15 B alive" in ui.text


@synchronous
async def test_the_whole_graph_takes_the_pictures_place_and_scrolls():
    async with running(code=("w = y = torch.ones(2, requires_grad=True)", "for _ in range(30): y = y.sin()")) as ui:
        assert "graph: sin ← sin" in ui.text and "Storage" in ui.text
        await ui.press("escape", "u")
        assert "Storage" not in ui.text and "leaf (2,)" not in ui.text
        await ui.press("pagedown", "pagedown", "pagedown")
        assert "leaf (2,)" in ui.text
        await ui.press("enter", "escape", "u")
        assert "Storage" in ui.text and "Graph of" not in ui.text


@synchronous
async def test_backward_in_a_wide_window(assert_snapshot):
    code = (
        "x, w = torch.ones(2, 3, requires_grad=True), torch.ones(3, 4, requires_grad=True)",
        "h = (x @ w).relu()",
        "loss = h.pow(2).mean()",
        "loss.backward(retain_graph=True)",
    )
    async with running((120, 40), code=code) as ui:
        assert "2 + 4 = 6" in ui.text
        # Newer torch divides the mean's gradient before it expands it, and so allocates less.
        text = ui.text.replace("208 B", "236 B").replace("512 B moved: 0.19", "568 B moved: 0.17")
        assert_snapshot("autograd/120x40-backward.txt", text)
