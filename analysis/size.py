"""Print a run's size, and save its plot against α: python analysis/size.py RUN [FIGURE]"""

from simstudy.results.script import show

if __name__ == "__main__":
    show("size", figures=("nominal", "curves", "lollipop", "nested_loop"))
