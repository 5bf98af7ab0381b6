"""The tree as indented text, as Graphviz source and as HTML."""

from __future__ import annotations

import html

from gpuodt.tree.captions import captions
from gpuodt.tree.palette import class_colours, tint
from gpuodt.tree.structure import Tree
from gpuodt.tree.wording import wrapped

_DOT_LINE = 40  # characters
_HTML_NODES = 255


def to_text(tree: Tree, max_depth: int | None = None) -> str:
    lines = []
    rails: list[str] = []
    for (_, depth, _, answer), title, detail, is_leaf in captions(tree, max_depth):
        branch = ""
        if depth:
            branch = "".join(rails[: depth - 1]) + ("|-- yes: " if answer else "`-- no: ")
            rails[depth - 1 :] = ["|   " if answer else "    "]
        lines.append(f"{branch}{'predict ' if is_leaf else ''}{title}  ({detail})\n")
    return "".join(lines)


def to_dot(tree: Tree, max_depth: int | None = None) -> str:
    shading = tree.outcome.shading()
    colours = class_colours(len(shading.names))
    lines = [
        "digraph tree {",
        '  node [shape=box, style="rounded,filled", fillcolor=white, fontname=Helvetica];',
        "  edge [fontname=Helvetica];",
    ]
    for (node, depth, parent, answer), title, detail, is_leaf in captions(tree, max_depth):
        parts = detail.split("; ")
        label = "\\n".join(_dot_text(line) for line in [*wrapped(title, _DOT_LINE), *parts])
        fill = f', fillcolor="{tint(colours, shading.tints[node])}55"' if is_leaf else ""
        lines.append(f'  {node} [label="{label}"{fill}];')
        if depth:
            lines.append(f'  {parent} -> {node} [label="{"yes" if answer else "no"}"];')
    return "\n".join([*lines, "}", ""])


def _dot_text(text: str) -> str:
    # Graphviz expands HTML entities even in a quoted label.
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def to_html(tree: Tree, heading: str) -> str:
    """A table with one row per node, cut to the levels that fit a notebook cell."""
    depths = sorted(visit.depth for visit in tree.walk())
    max_depth = depths[_HTML_NODES] - 1 if len(depths) > _HTML_NODES else None
    names, shares, _ = tree.outcome.shading()
    colours, names = class_colours(len(names)), [html.escape(name) for name in names]
    rows = []
    for (node, depth, _, answer), title, detail, is_leaf in captions(tree, max_depth):
        branch = ("yes: " if answer else "no: ") if depth else ""
        text = f"predict <b>{html.escape(title)}</b>" if is_leaf else html.escape(title)
        bar = "".join(
            f'<div title="{name}: {share:.1%}" style="width:{share:.2%};background:{colour}"></div>'
            for name, share, colour in zip(names, shares[node], colours, strict=True)
            if share
        )
        rows.append(
            f'<tr><td style="text-align:left;padding-left:{1.5 * depth + 0.5}em">'
            f'<span style="opacity:.6">{branch}</span>{text}</td>'
            f'<td><div style="display:flex;width:8em;height:.8em">{bar}</div></td>'
            f'<td style="text-align:left">{html.escape(detail)}</td></tr>'
        )
    legend = " ".join(
        f'<span style="color:{colour}">&#9632;</span>&nbsp;{name}'
        for name, colour in zip(names, colours, strict=True)
    )
    # The two classes stop a notebook from typesetting text between dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(heading)}</p>'
        f"<table>{''.join(rows)}</table><p>{legend}</p></div>"
    )
