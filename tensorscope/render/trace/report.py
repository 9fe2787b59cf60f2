"""Put a report's sections in order, and word those on copies, non-finite values and notes."""

from collections import defaultdict

from rich.text import Text

from tensorscope.core.kinds import NonFiniteKind
from tensorscope.core.text.units import figures, percent, plural, size
from tensorscope.protocol.memory import BlamedLine, SourceLine
from tensorscope.protocol.trace import (
    CopyPart,
    Departure,
    Departures,
    Findings,
    LineCopies,
    LineWarning,
    NonFinite,
    ValueRange,
)
from tensorscope.render.styles import BAD, CAUTION, GOOD, MUTED, STRONG
from tensorscope.render.text import dotted, plain, wrapped
from tensorscope.render.trace.compute import compute_section
from tensorscope.render.trace.entries import Entry, Section, place, shape_in_words
from tensorscope.render.trace.memory import growth_section, memory_section, verdict

SECTION_NAMES = ("memory", "growth", "compute", "copies", "nan", "fake", "notes")
FAKE_MEANS = "Fake tensors have shapes and no data, so nothing large was computed or stored."
_COPIES_MEAN = "A line is listed here when it moves or casts elements into new memory, as reshape, cat and .to() can."
_LEAST_SHARE = 0.05
_NAMES = {NonFiniteKind.NAN: "NaN", NonFiniteKind.INF: "infinity"}


def headline(findings: Findings, title: str | Text, width: int) -> list[Text]:
    """The title, how far the run got, and the most urgent answers."""
    steps = plural(findings.compute.steps, "step") if findings.compute and findings.compute.steps else ""
    ran = f"{steps} on fake tensors".strip() if findings.fake else steps
    answers = [verdict(findings.memory)] if findings.memory else []
    if findings.memory and findings.memory.out_of_memory:
        answers.append(Text("✗ out of memory", f"{STRONG} {BAD}"))
    if found := findings.non_finite:
        where = f" at {place(found, name_only=True)}" * bool(found.line)
        answers.append(plain(f"✗ {_NAMES[found.kind]}{where}", f"{STRONG} {BAD}"))
    if findings.memory and findings.memory.growth:
        answers.append(Text("⚠ memory grows", f"{STRONG} {CAUTION}"))
    whole = dotted([title, ran, *answers])
    parts = [whole] if whole.cell_len <= width else [dotted([title, ran]), dotted(answers)]
    return [line for part in parts if part for line in wrapped(part, width)]


def sections_of(findings: Findings) -> list[Section]:
    sections = []
    if findings.memory and findings.compute:
        steps = findings.compute.steps
        sections += [memory_section(findings.memory, steps), growth_section(findings.memory, steps)]
        sections.append(compute_section(findings.compute))
    sections.append(_copies_section(findings))
    if findings.checked_finite:
        sections.append(_non_finite_section(findings.non_finite, findings.compute.steps if findings.compute else 0))
    if findings.fake:
        sections.append(_fake_section(findings.fake))
    if findings.warnings or findings.notes:
        counts = [(len(findings.warnings), "warning"), (len(findings.notes), "note")]
        lead, notes = dotted(plural(*each) for each in counts if each[0]), list(map(plain, findings.notes))
        sections.append(Section("notes", "Notes", lead, notes, entries=list(map(_warning_entry, findings.warnings))))
    return sections


def limits_passed(findings: Findings, max_copied: int | None, max_memory: int | None) -> dict[str, str]:
    """A sentence for each limit that was passed, by the limit's flag."""
    peak = findings.memory.peak_bytes if findings.memory else 0
    checks = (
        ("--max-copied", max_copied, findings.total_bytes, "copied"),
        ("--max-memory", max_memory, peak, "at the peak"),
    )
    passed = {}
    for flag, limit, amount, what in checks:
        if limit is not None and amount > limit:
            show = size if size(amount) != size(limit) else "{:,} B".format
            passed[flag] = f"{show(amount)} {what}, over the limit of {show(limit)}"
    return passed


def _copies_section(findings: Findings) -> Section:
    rows = findings.copies
    if not rows:
        return Section("copies", "Copies", Text("none"), if_empty=_COPIES_MEAN)
    copies = plural(sum(row.count for row in rows), "copy", "copies")
    lines = plural(len({(row.file, row.line) for row in rows}), "line")
    backward, each_step = sum(row.bytes for row in rows if row.backward), sum(row.bytes_per_step or 0 for row in rows)
    in_all = f"{size(findings.total_bytes)} in {copies} on {lines}" + f", {size(backward)} in backward" * bool(backward)
    lead = dotted([Text.assemble((size(each_step), STRONG), " a step") if each_step else "", in_all])
    remarks = []
    if minor := [row for row in rows if row.minor]:
        folded = f"Left out below: {size(sum(row.bytes for row in minor))} in {plural(len(minor), 'row')}"
        remarks.append(Text(f"{folded} of one-off casts and moves, embeddings, or a few bytes inside torch.", MUTED))
    listed = sorted((row for row in rows if not row.minor), key=lambda row: -(row.bytes_per_step or 0))
    entries = [_copy_entry(row, each_step, findings.total_bytes) for row in listed]
    return Section("copies", "Copies", lead, remarks, "Bytes a step" if each_step else "", entries)


def _copy_entry(row: LineCopies, each_step: int, total: int) -> Entry:
    count = plural(row.count, "copy", "copies") + " in all" * bool(row.bytes_per_step)
    once = "not in every step" if each_step and not row.bytes_per_step else ""
    direction = Text("in backward" if row.backward else "", CAUTION)
    details = [dotted([count, once, direction])]
    by_cause: dict[str, list[CopyPart]] = defaultdict(list)
    for part in row.parts:
        by_cause[part.cause].append(part)
    parts: list[CopyPart] = []
    for alike in by_cause.values():
        share = sum(part.bytes for part in alike) / max(1, row.bytes)
        if not parts or share > _LEAST_SHARE:
            parts.append(alike[0])
            details += [_copied_from(alike[0], share), plain(alike[0].cause)]
    return Entry(
        Text(size(row.bytes_per_step or row.bytes), MUTED if once else STRONG),
        BlamedLine(row.file, row.line, row.code, row.caller),
        dotted([*(part.kind for part in row.parts[:1]), once, direction]),
        details,
        share=(row.bytes_per_step or 0) / each_step if each_step else row.bytes / max(1, total),
        advice=list(dict.fromkeys(part.fix for part in parts if part.fix)),
    )


def _copied_from(part: CopyPart, share: float) -> Text:
    lead = f"{percent(share, 2)} " if share < 1 - _LEAST_SHARE else ""
    return plain(f"{lead}from {part.dtype} {part.shape}, strides {part.stride}", MUTED)


def _non_finite_section(found: NonFinite | None, steps: int) -> Section:
    if found is None:
        return Section("nan", "NaN and infinity", Text("none, apart from masks", GOOD))
    when = f" in step {found.step:,}" * bool(steps or found.step > 1) + ", during backward" * found.backward
    lead = Text.assemble((f"✗ the first {_NAMES[found.kind]}", f"{STRONG} {BAD}"), f" came{when}" * bool(when))
    facts = plain(found.op + f" inside {found.node}" * bool(found.node) + f", in {found.dtype}")
    details = [facts + plain(f", in the module {found.module}" if found.module else ""), plain(found.cause)]
    details += map(_range_line, found.inputs)
    entry = Entry(
        Text(_NAMES[found.kind], f"{STRONG} {BAD}"), found, facts, details, advice=[found.fix] if found.fix else []
    )
    return Section("nan", "NaN and infinity", lead, entries=[entry])


def _range_line(given: ValueRange) -> Text:
    bounds = [figures(bound) for bound in (given.min, given.max) if bound is not None]
    values = [" to ".join(dict.fromkeys(bounds)), "has NaN" * given.has_nan, "has infinities" * given.has_inf]
    return plain(f"input {shape_in_words(1, given.dtype, given.shape)}: {', '.join(filter(None, values))}", MUTED)


def _fake_section(fake: Departures) -> Section:
    lines = len({(each.file, each.line) for each in fake.made_up})
    lead = Text(f"values were made up on {plural(lines, 'line')}" if lines else "no value was made up")
    remarks = [Text(f"{FAKE_MEANS} No checkpoint was saved; the script's other files were written as usual.", MUTED)]
    entries = [
        *(_departure("made up", each) for each in fake.made_up),
        *(_departure("skipped", each) for each in fake.skipped),
    ]
    return Section("fake", "Fake run", lead, remarks, entries=entries)


def _departure(label: str, each: Departure) -> Entry:
    facts = dotted([each.what, f"{each.count:,} times" if each.count > 1 else ""])
    return Entry(Text(label, CAUTION), each, facts, [facts])


def _warning_entry(warning: LineWarning) -> Entry:
    label = Text("error", f"{STRONG} {BAD}") if warning.kind.is_failure else Text("warning", f"{STRONG} {CAUTION}")
    facts = dotted([warning.kind.replace("-", " "), f"{warning.count:,} times" if warning.count > 1 else ""])
    details = [Text.assemble(facts, ": ", plain(warning.message))]
    return Entry(label, SourceLine(warning.file, warning.line, warning.code), facts, details)
