"""Writes the committed files that are derived from the recipes."""

from bootstrap import ROOT, requirements
from llamawheel_build.recipe import stock_recipes
from llamawheel_build.stubs import derived_files

if __name__ == "__main__":
    for name, text in derived_files(stock_recipes(), requirements()).items():
        (ROOT / name).parent.mkdir(exist_ok=True)
        (ROOT / name).write_text(text, "utf-8")
