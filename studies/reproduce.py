"""Run the paper's studies at full size, and write their tables and figures.

python studies/reproduce.py [3.1] [4.1] [--out results]

What the folder already holds is not run again, so time a study in a new folder.
"""

import argparse
import importlib
import time
import warnings
from pathlib import Path

SECTIONS = ("3.1", "4.1")


def reproduce(section, out):
    name = section.replace(".", "_")
    folder = out / f"section_{name}"
    resumed, began = folder.exists(), time.perf_counter()
    result = importlib.import_module(f"section_{name}").study.run(folder)
    seconds = time.perf_counter() - began
    if not result.complete:
        raise SystemExit(str(result))
    tables = importlib.import_module(f"report_{name}").write(result, out)
    path = out / f"section_{name}.md"
    path.write_text("\n".join([f"# Section {section}\n", *tables]), encoding="utf-8")
    how = "continued from its folder" if resumed else "from scratch, with imports and compilation"
    print(f"section {section}: {seconds:.1f} s ({how}); tables in {path}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", help="3.1, 4.1, or by default both")
    parser.add_argument("--out", type=Path, default=Path("results"))
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no study of section {min(unknown)}")
    warnings.filterwarnings("ignore", r"\d+ of [\d,]+ rows")  # the tables count the rows that the library warns of
    for section in arguments.sections or SECTIONS:
        reproduce(section, arguments.out)


if __name__ == "__main__":
    main()
