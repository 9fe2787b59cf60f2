"""Run code that was written for a GPU on fake tensors, which have shapes and no data, so that any size can be measured.

| Module | Job |
|---|---|
| `tensors` | What a fake tensor is, and the device that stands in for the GPU |
| `operations` | Gives each operation's result without computing it |
| `kernels` | Makes CUDA's choices for attention, dropout, autocast and the optimizer |
| `calls` | Redirects `cuda`, and answers calls that read values |
| `cuda_api` | Stands in for `torch.cuda` |
| `files` | Keeps checkpoints from being overwritten |
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tensorscope.core.gpus import Gpu
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.fake import calls, cuda_api, files, kernels
from tensorscope.engine.observe.fake.operations import FakeOperations, NeedsValues
from tensorscope.engine.observe.fake.run import FakeRun
from tensorscope.engine.observe.mode import Observer

__all__ = ["FakeRun", "NeedsValues", "fake_mode", "needs_values"]


@contextmanager
def fake_mode(gpu: Gpu | None = None, as_on_cuda: bool = True) -> Iterator[FakeRun]:
    """Inside, large tensors take no memory and no matmul is computed. Small ones, such as indices, keep real values.

    With a `gpu`, the code is told that it has this card, and only what it moves there behaves as on CUDA. Without
    one, `.cuda()` moves nothing, and every tensor behaves as on CUDA, or as on the CPU if `as_on_cuda` is false.

    >>> with fake_mode():
    ...     torch.nn.Linear(10**6, 10**6).cuda()(torch.ones(8, 10**6)).shape
    torch.Size([8, 1000000])
    """
    # dynamo looks into torch.cuda while it loads, so it must find the real one.
    torch_private.load_compiler()
    with ExitStack() as stack:
        run = FakeRun(stack, has_own_device=gpu is not None, all_as_on_cuda=gpu is None and as_on_cuda)
        kernels.follow_cuda(run)
        files.protect_checkpoints(run)
        if gpu:
            cuda_api.pretend_to_have(gpu, run)
        stack.enter_context(Observer(kernels=FakeOperations(run).run))
        calls.redirect(run)
        yield run


def needs_values(error: BaseException) -> bool:
    return isinstance(error, NeedsValues)
