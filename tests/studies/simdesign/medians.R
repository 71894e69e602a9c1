# One bare number as the result, a factor in the design, and replicates that fail.
Design <- expand.grid(n = c(5, 15), law = c("normal", "exponential"))
draw <- function(law, n) if (law == "normal") rnorm(n) else rexp(n)

Generate <- function(condition, fixed_objects) draw(condition$law, condition$n)

Analyse <- function(condition, dat, fixed_objects) {
  if (dat[1] > 2) stop("the first value is too large")
  median(dat)
}

Summarise <- function(condition, results, fixed_objects) c(mean = mean(results), spread = sd(results))

result <- SimDesign::runSimulation(Design, 500, Generate, Analyse, Summarise, seed = 1:4, save = FALSE, verbose = FALSE)
