# Skewed five-point items: the paper's procedure certifies a second factor that is not there, and ours does not
study: identifiability
seed: 2011
replicates: 250
grid:
  - &items
    n: 10
    k: 2
    true_k: [1, 2]  # one true factor gives the size, and two the power
    items: {kind: ordinal, categories: 5, thresholds: opposed, name: five-point}
    missing: [0, 0.1]
    N: [250, 500, 1000]
    method: wald
    criterion: cover
  - <<: *items
    method: focused_robust
    criterion: fill
