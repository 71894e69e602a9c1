"""Print a run's power, and save its power curves: python analysis/power.py RUN [FIGURE]"""

from simstudy.results.script import show

if __name__ == "__main__":
    show("power", figures=("curves", "lollipop", "nested_loop"))
