"""How the pane's rows are shared out. The grid takes what is left."""

_FRAME = 2
_HINT = 1
_LEAST_GRID, _LEAST_STORAGE, _LEAST_LISTS = 6, 5, 3
_READABLE_LISTS = 6


def share_out(height: int, prompt_lines: int, list_lines: int, long_list: bool, urgent: bool) -> tuple[int, int, int]:
    """The heights of the prompt, the storage and the lists, frames included.

    They stay the same from step to step, so that the picture holds still, unless a step needs more lines.
    In a very short pane, `urgent` lists take the storage's place.
    """
    prompt = max(1, min(prompt_lines, height // 4))
    room = height - prompt - _HINT
    storage = max(_LEAST_STORAGE, min(round(room * 0.34), 7 + (room - 20) // 7))
    usual = max(_LEAST_LISTS, room // 4 if room < 28 else room * 32 // 100)
    most = max(usual, min(room - _LEAST_GRID - _LEAST_STORAGE, room * (42 if long_list else 55) // 100))
    if urgent and most < min(list_lines + _FRAME, _READABLE_LISTS):
        return prompt, 0, max(_LEAST_LISTS, room - _LEAST_GRID)
    lists = max(usual, min(list_lines + _FRAME, most))
    # The grid and the storage give up rows in turn.
    storage = max(_LEAST_STORAGE, min(storage - (lists - usual) // 2, room - lists - _LEAST_GRID))
    return prompt, storage, lists
