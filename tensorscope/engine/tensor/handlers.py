from tensorscope.engine.router import Handlers
from tensorscope.engine.tensor.inspect import completion, listing, viewer
from tensorscope.protocol import tensor as asks

HANDLERS: Handlers = {
    asks.Inspect: lambda request, context: viewer.inspect(context.workspace, request.ref),
    asks.Read: lambda request, context: viewer.read(context.workspace, request.ref, request.slots),
    asks.ReadBlocks: lambda request, context: viewer.blocks(context.workspace, request),
    asks.Summarize: lambda request, context: viewer.summarize(context.workspace, request),
    asks.FindSources: lambda request, context: viewer.find_sources(context.workspace, request),
    asks.FindUse: lambda request, context: viewer.find_use(context.workspace, request),
    asks.ListCursor: lambda request, context: listing.cursor(context.workspace, request),
    asks.ListVariables: lambda request, context: listing.page(context.workspace, request),
    asks.ListInFull: lambda request, context: listing.every_variable(context.workspace),
    asks.Complete: lambda request, context: completion.complete(request.code, context.workspace.names),
}
