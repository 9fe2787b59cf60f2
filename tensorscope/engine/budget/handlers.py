"""Load transformers, measure, and turn its failures into a sentence."""

import importlib.util
import json

from tensorscope.core.budget.measured import MeasuredPasses
from tensorscope.core.errors import InputError, TensorscopeError
from tensorscope.core.text.names import clip
from tensorscope.engine.observe.fake import needs_values
from tensorscope.engine.observe.torch_private import load_compiler
from tensorscope.engine.router import Context, Handlers
from tensorscope.protocol.budget import MeasureModel


def measure_model(request: MeasureModel, context: Context) -> MeasuredPasses:
    kind = clip(json.loads(request.variant.config)["model_type"])
    if importlib.util.find_spec("transformers") is None:
        raise InputError(
            f"{request.name}: measuring a {kind} model needs transformers, which is the optional extra 'models'. "
            "Run pip install '.[models]' in tensorscope's checkout, or pip install 'transformers>=5'."
        )
    context.progress("loading transformers")
    load_compiler()
    from tensorscope.engine.budget.measure import measure

    try:
        return measure(request.variant, context.progress)
    except TensorscopeError as error:
        raise type(error)(f"{request.name}: {error}") from None
    except Exception as error:
        # A config can make transformers fail in any way at all.
        told = " ".join(f"{type(error).__name__}: {error}".split())
        cause = "its sizes depend on data, and measuring has none" if needs_values(error) else clip(told, 240)
        raise InputError(f"{request.name}: transformers cannot build or run this {kind} model ({cause})") from error


HANDLERS: Handlers = {MeasureModel: measure_model}
