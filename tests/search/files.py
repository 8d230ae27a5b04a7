"""Documents to search, and a look into their index."""

import contextlib
import sqlite3
from pathlib import Path

NOTES = {
    "boiler.md": "# Boiler\n\nThe boiler is serviced every October.\n",
    "garden/roses.txt": "Prune the roses in February.\n",
    "code/main.c": "int parse_header(void) {\n    return 42;\n}\n",
}
LONG = "".join(f"Entry {i} of the diary says that nothing happened.\n\n" for i in range(150))
LONG += "The spare key is under the flowerpot.\n"


def write_files(folder: Path, files: dict[str, str | bytes]) -> Path:
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return folder


def pdf(*pages: str) -> bytes:
    """A line of text on each page, or for an empty one a black square."""
    kids = " ".join(f"{4 + 2 * i} 0 R" for i in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>"]
    objects.append("<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>")
    for text in pages:
        drawing = f"BT /F 12 Tf 50 700 Td ({text}) Tj ET" if text else "50 50 99 99 re f"
        page = "/Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources<</Font<</F 3 0 R>>>>"
        objects.append(f"<<{page}/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(drawing)}>>\nstream\n{drawing}\nendstream")
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, text in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{text}\nendobj\n"
    end = f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n"
    return (body + table + end).encode("cp1252")


def index_of(wyrm) -> Path:
    (path,) = wyrm.home.glob("documents/*/index.sqlite")
    return path


def rows(wyrm, query: str) -> list[tuple]:
    with contextlib.closing(sqlite3.connect(index_of(wyrm))) as db, db:
        return db.execute(query).fetchall()


def contents(wyrm) -> list[tuple]:
    """All that an index knows, but for its ids."""
    rows(wyrm, "INSERT INTO words(words, rank) VALUES('integrity-check', 1)")
    joined = "passages LEFT JOIN files ON files.id = file LEFT JOIN vectors ON vectors.id = passages.id"
    columns = "name, page, first_line, last_line, title, text, vector"
    return rows(wyrm, f"SELECT {columns} FROM {joined} ORDER BY name, passages.id")
