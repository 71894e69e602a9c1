# Muthén and Muthén's (2002) two-factor model: the power to detect a factor correlation of 0.25
study: sem
seed: 2011
replicates: 10000
grid:
  population:
    name: two factors
    text: |
      F1 =~ 0.8*y1 + 0.8*y2 + 0.8*y3 + 0.8*y4 + 0.8*y5
      F2 =~ 0.8*y6 + 0.8*y7 + 0.8*y8 + 0.8*y9 + 0.8*y10
      F1 ~~ effect*F2
      y1 ~~ 0.36*y1; y2 ~~ 0.36*y2; y3 ~~ 0.36*y3; y4 ~~ 0.36*y4; y5 ~~ 0.36*y5
      y6 ~~ 0.36*y6; y7 ~~ 0.36*y7; y8 ~~ 0.36*y8; y9 ~~ 0.36*y9; y10 ~~ 0.36*y10
  effect: [0.25]
  model:
    name: unit variances
    std_lv: true
    text: |
      F1 =~ y1 + y2 + y3 + y4 + y5
      F2 =~ y6 + y7 + y8 + y9 + y10
  N: [100, 150, 200]
