"""Tables as LaTeX, with a table's datasets together as in the paper. Each cell stays text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cier.report.render import without_controls
from cier.report.table import RANKS_NOTE, Cell, Table

_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    # In braces, lest the line break before a row take one for its option.
    | {mark: f"{{{mark}}}" for mark in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "κ": r"$\kappa$",
        "±": r"$\pm$",
        "†": r"$\dagger$",
        "↑": r"$\uparrow$",
        "↓": r"$\downarrow$",
    }
)
_BEYOND_PDFLATEX = re.compile(r"[^ -~À-ÏÑ-Ýß-ïñ-ýÿ\u2013\u2014\u2018\u2019\u201c\u201d]+")
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z*†])")
# What stays legible on a page.
_MOST_CHARACTERS, _MOST_ROWS = 190, 54
_BLANK = Cell("", {})


class Part(NamedTuple):
    """One dataset's table."""

    study: str  # its title
    table: Table


def escape_latex(text: str) -> str:
    escaped = without_controls(text).translate(_LATEX)
    return _BEYOND_PDFLATEX.sub(lambda run: rf"\cierunicode{{{run[0]}}}", escaped)


def latex(parts: Iterable[Part], about: Iterable[Table] = ()) -> str:
    """The tables `about` the report become comments."""
    lines = [
        r"% Needs \usepackage{booktabs,adjustbox}. pdfLaTeX prints ? for characters that it lacks."
    ]
    for table in about:
        rows = [table.header, *([cell.text for cell in row] for row in table.cells())]
        lines += ["%", *(f"% {without_controls(' | '.join(row))}" for row in rows)]
    lines.append(r"\providecommand{\cierunicode}[1]{\ifdefined\Umathcode#1\else?\fi}")
    used: Counter[str] = Counter()
    for group in _groups(parts):
        label = group[0].table.name.lstrip("0123456789-")
        used[label] += 1
        lines += _float(group, label if used[label] == 1 else f"{label}-{used[label]}")
    return "\n".join(lines)


def _groups(parts: Iterable[Part]) -> Iterator[list[Part]]:
    """The tables of one kind, as many at a time as fit on a page."""
    kinds: dict[tuple[str, str], list[list[Part]]] = {}
    for part in parts:
        groups = kinds.setdefault((part.table.name, _subject(part)), [[]])
        longer = [*groups[-1], part]
        rows = sum(len(each.table.rows) + 1 for each in longer)
        if groups[-1] and rows > _MOST_ROWS and not _fits_side_by_side(longer):
            groups.append([])
        groups[-1].append(part)
    return (group for groups in kinds.values() for group in groups)


def _subject(part: Part) -> str:
    """Without its number, since LaTeX numbers its tables itself."""
    return re.sub(r"^Table \d\. ", "", part.table.heading(part.study))


def _float(group: Sequence[Part], label: str) -> list[str]:
    names = [part.study.partition(", preset")[0] for part in group]
    names = names if len(set(names)) == len(names) else [part.study for part in group]
    caption = ", ".join(names)
    if subject := _subject(group[0]):
        caption = f"{subject} {caption}" if subject.endswith("?") else f"{subject}: {caption}"
    tables, notes = [part.table for part in group], escape_latex(_notes(group, names))
    columns, body = (_side_by_side if _fits_side_by_side(group) else _stacked)(tables, names)
    return [
        r"\begin{table*}\centering",
        rf"\caption{{{escape_latex(caption)}.}}\label{{tab:{label}}}",
        rf"\begin{{adjustbox}}{{max width=\textwidth}}\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        *body,
        r"\bottomrule",
        r"\end{tabular}\end{adjustbox}",
        rf"\par\smallskip\parbox{{\textwidth}}{{\footnotesize {notes}}}",
        r"\end{table*}",
        "",
    ]


def _notes(group: Sequence[Part], names: Sequence[str]) -> str:
    """Each sentence once, with its dataset's name if it is not true of all."""
    of_parts = []
    for part in group:
        settings = [f"Preset{rest}." for rest in part.study.split(", preset", 1)[1:]]
        notes = map(_SENTENCE_END.split, [*settings, *part.table.notes])
        of_parts.append([sentence for note in notes for sentence in note])

    def is_general(sentence: str) -> bool:
        is_legend = sentence.startswith(("*", "†", RANKS_NOTE))
        return is_legend or all(sentence in each for each in of_parts)

    said = (
        sentence if is_general(sentence) else f"{name}: {sentence}"
        for name, sentences in zip(names, of_parts, strict=True)
        for sentence in sentences
    )
    return " ".join(dict.fromkeys(said))


def _fits_side_by_side(group: Sequence[Part]) -> bool:
    tables = [part.table for part in group]
    is_by_model = all(
        table.header[0] == "Model" and all(map(table.is_numeric, range(1, len(table.header))))
        for table in tables
    )
    width = sum(
        2 + max(len(table.header[n]), *(len(row[n].text) for row in table.cells()))
        for table in tables
        for n in range(1, len(table.header))
    )
    return len(tables) > 1 and is_by_model and width <= _MOST_CHARACTERS


def _side_by_side(tables: Sequence[Table], names: Sequence[str]) -> tuple[str, list[str]]:
    by_model = [{row[0].text: row[1:] for row in table.cells()} for table in tables]
    widths = [len(table.header) - 1 for table in tables]
    headings, rules, first = [""], "", 2
    for name, width in zip(names, widths, strict=True):
        headings.append(rf"\multicolumn{{{width}}}{{c}}{{{escape_latex(name)}}}")
        rules += rf"\cmidrule(lr){{{first}-{first + width - 1}}}"
        first += width
    lines = [" & ".join(headings) + r" \\", rules]
    lines += [_line(["Model", *(name for each in tables for name in each.header[1:])]), r"\midrule"]
    for model in dict.fromkeys(model for rows in by_model for model in rows):
        own = (rows.get(model, [_BLANK] * n) for rows, n in zip(by_model, widths, strict=True))
        lines.append(_line([model, *(cell for cells in own for cell in cells)]))
    return "l" + "r" * sum(widths), lines


def _stacked(tables: Sequence[Table], names: Sequence[str]) -> tuple[str, list[str]]:
    is_numeric = {name: t.is_numeric(n) for t in tables for n, name in enumerate(t.header)}
    lines = [_line(is_numeric)]
    for table, name in zip(tables, names, strict=True):
        lines.append(r"\midrule")
        if len(tables) > 1 and table.header[0] != "Dataset":
            heading = rf"\textit{{{escape_latex(name)}}}"
            lines.append(rf"\multicolumn{{{len(is_numeric)}}}{{c}}{{{heading}}} \\")
        rows = (dict(zip(table.header, row, strict=True)) for row in table.cells())
        lines += [_line(row.get(column, _BLANK) for column in is_numeric) for row in rows]
    return "".join("lr"[each] for each in is_numeric.values()), lines


def _line(cells: Iterable[str | Cell]) -> str:
    def marked(cell: str | Cell) -> str:
        if isinstance(cell, str):
            return escape_latex(cell)
        command = {1: r"\textbf", 2: r"\underline"}.get(cell.rank or 0)
        return f"{command}{{{escape_latex(cell.text)}}}" if command else escape_latex(cell.text)

    return " & ".join(map(marked, cells)) + r" \\"
