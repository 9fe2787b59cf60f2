from tensorscope.engine.router import Handlers
from tensorscope.engine.tensor.inspect import completion, listing, viewer
from tensorscope.protocol import tensor as asks

HANDLERS: Handlers = {
    asks.Inspect: lambda request, context: viewer.inspect(context.workspace, request.ref),
    asks.Read: lambda request, context: viewer.read(context.workspace, request.ref, request.slots),
    asks.ListVariables: lambda request, context: listing.page(context.workspace, request),
    asks.ListInFull: lambda request, context: listing.every_variable(context.workspace),
    asks.Complete: lambda request, context: completion.complete(request.code, context.workspace.names),
}
