"""Tables as Markdown."""


def table(title, headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join([f"## {title}", "", *("| " + " | ".join(map(str, line)) + " |" for line in lines), ""])
