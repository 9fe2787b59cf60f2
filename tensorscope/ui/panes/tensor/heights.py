"""How the pane's rows are shared out. The picture takes what is left."""

_FRAME = 2
_HINT = 1
_LEAST_GRIDS, _LEAST_PICTURE, _LEAST_LISTS = 7, 11, 3
_READABLE_LISTS = 6
_ROOMY_PICTURE, _LEAST_GRAPH, _READABLE_GRAPH = 16, 3, 8


def share_out(
    height: int, prompt_lines: int, list_lines: int, step_lines: int, long_list: bool, urgent: bool
) -> tuple[int, int]:
    """The heights of the prompt and of the lists, frame included.

    The lists grow with their `list_lines` up to a usual height, and then the picture holds still, unless the selected
    step needs more than that. In a very short pane, `urgent` lists take the storage's place.
    """
    prompt = max(1, min(prompt_lines, height // 4))
    room = height - prompt - _HINT
    usual = max(_LEAST_LISTS, min(room // 4, max(list_lines, 3) + _FRAME))
    most = max(usual, min(room - _LEAST_PICTURE, room * (42 if long_list else 50) // 100))
    if urgent and most < min(step_lines + _FRAME, _READABLE_LISTS):
        return prompt, max(_LEAST_LISTS, room - _LEAST_GRIDS)
    return prompt, max(usual, min(step_lines + _FRAME, most))


def share_with_graph(room: int, wanted: int, leads: bool, is_in_front: bool) -> tuple[int, int]:
    """The heights of the picture and of the graph.

    A graph that `leads` may take the storage's place, and one in front may take the whole picture's.
    """
    if is_in_front:
        return room - wanted if room - wanted >= _LEAST_GRIDS else 0, min(wanted, room)
    graph = min(wanted, room - _ROOMY_PICTURE, room * 2 // 5)
    if leads:
        graph = max(graph, min(wanted, room - _LEAST_GRIDS, max(room // 2, _READABLE_GRAPH)))
    return (room - graph, graph) if graph >= min(wanted, _LEAST_GRAPH) else (room, 0)
