"""Follow one element of a result back to the elements that made it.

A `Tape` records a step's operations. `walk` goes through them backwards, and asks the `rules` which elements each one
read. Views need no rule, because the walk keeps its place in slots of storage. `working` spells out the arithmetic.
"""
