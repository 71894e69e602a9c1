study: ../troubled.py
seed: 2011
replicates: 10
grid:
  case: [plain, all_nan, one_nan, na, warning]
