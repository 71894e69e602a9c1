# The observations that each procedure needs: simstudy plan examples/sample_sizes.yaml
study: identifiability
replicates: 20000
# The paper's procedure is wald with cover. Each of ours goes with closure.
exclude: (method == 'wald') != (criterion == 'cover')
grid:
  - {n: 6, k: 1, graph: path, strength: 0.6, method: &methods [wald, pooled, focused], criterion: &criteria [cover, closure]}
  - {n: 12, k: 1, graph: path, strength: 0.5, method: *methods, criterion: *criteria}
  - {n: 8, k: 2, graph: pairs, strength: 0.7, method: *methods, criterion: *criteria}
  - {n: 12, k: 2, graph: path, strength: 0.7, method: *methods, criterion: *criteria}
  - {n: 12, k: 2, graph: pairs, strength: 0.5, method: *methods, criterion: *criteria}
  - {n: 9, k: 3, graph: empty, strength: 0.7, method: *methods, criterion: *criteria}
  - {n: 12, k: 3, graph: pairs, strength: 0.7, method: *methods, criterion: *criteria}
  - {n: 30, k: 1, graph: path, strength: 0.4, method: *methods, criterion: *criteria}
  - {n: 20, k: 2, graph: pairs, strength: 0.5, method: *methods, criterion: *criteria}
