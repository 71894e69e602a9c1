#!/usr/bin/env bash
# Install simstudy outside the checkout and use it from an empty folder, with no home to write to.
# Usage: tests/installed.sh [PYTHON [SOURCE]]    SOURCE is anything pip takes; by default, a wheel built here.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"${1:-python3}" -m venv venv
if [ -z "${2:-}" ]; then venv/bin/pip wheel --quiet --no-deps --wheel-dir dist "$checkout"; fi
venv/bin/pip install --quiet "${2:-$(echo dist/*.whl)}" mypy
cp "$checkout/tests/typed.py" .
venv/bin/mypy --warn-unused-ignores typed.py
touch installed

mkdir empty tmp && cd empty
unset XDG_CACHE_HOME XDG_CONFIG_HOME NUMBA_CACHE_DIR MPLCONFIGDIR
export HOME=/dev/null/home TMPDIR=$work/tmp PATH=$work/venv/bin:$PATH
simstudy examples
quietly() { echo "simstudy $*"; simstudy "$@" >/dev/null; }
for preset in $(simstudy list | cut -d' ' -f1); do
  quietly run "$preset" replicates=2 report=false
done
quietly run quick
quietly run examples/ttest.py replicates=5 report=false
quietly status runs/quick
quietly replay runs/ttest --replicate 0 N=10 shift=0 sd_ratio=1
quietly report runs/quick --formats pdf,tex
quietly plan quick --power 0.8
quietly summarize data/estimates.csv --estimate estimate --true 0.5 --by method
quietly check data/survey.csv -k 3 --edges data/survey_edges.csv --plot check.png
quietly fit factor data/survey.csv -k 3
quietly check -n 6 -k 3 --save witness.csv
quietly fit factor data/survey.csv --model 'A =~ x1 + x4 + x7; B =~ x2 + x5 + x8'
quietly fit sem data/survey.csv --model 'A =~ x1 + x4 + x7; B =~ x2 + x5 + x8; B ~ A'
quietly fit pca data/survey.csv
quietly fit mixture data/firms.csv --columns growth,margin
quietly fit regression data/houses.csv --response price
if command -v Rscript >/dev/null; then
  echo 'twice <- function(x) 2 * x' >twice.R
  python -c "import simstudy; assert simstudy.r_method('twice.R', 'twice')(2) == 4"
  quietly run "$checkout/tests/studies/simdesign/medians.R" replicates=20 report=false
fi

written=$(find ../venv -newer ../installed -type f)
[ -z "$written" ] || { echo "simstudy wrote into its own installation: $written" >&2; exit 1; }
echo "The installed package works."
