# The paper's procedure (wald, cover) beside ours (focused, fill), on the same draws
study: identifiability
replicates: 2000
grid:
  - {n: 12, k: [1, 2, 3], graph: pairs, strength: 0.7, N: [50, 100, 200, 400], method: wald, criterion: cover}
  - {n: 12, k: [1, 2, 3], graph: pairs, strength: 0.7, N: [50, 100, 200, 400], method: focused, criterion: fill}
