# Lists as results, a list column in the design, and predictors that a condition keeps.
rm(list = ls())
Design <- data.frame(size = c(20, 50, 50))
Design$beta <- list(c(1, 0), c(1, 0), c(1, 0.5, -1))

Prepare <- function(condition, fixed_objects) {
  steps <- seq(-1, 1, length.out = condition$size)
  list(x = outer(steps, seq_along(condition$beta[[1]]), `^`))
}

Generate <- function(condition, fixed_objects) {
  drop(fixed_objects$x %*% condition$beta[[1]]) + rnorm(condition$size)
}

Analyse <- function(condition, dat, fixed_objects) {
  model <- lm(dat ~ fixed_objects$x - 1)
  list(estimate = unname(coef(model)), interval = unname(confint(model)), large = summary(model)$sigma > 1)
}

Summarise <- function(condition, results, fixed_objects) {
  beta <- condition$beta[[1]]
  covered <- sapply(results, function(r) r$interval[, 1] < beta & beta < r$interval[, 2])
  c(
    bias = rowMeans(sapply(results, `[[`, "estimate")) - beta,
    coverage = mean(covered), large = mean(sapply(results, function(r) isTRUE(r$large)))
  )
}

result <- SimDesign::runSimulation(
  design = Design, replications = 300, generate = Generate, analyse = Analyse, summarise = Summarise,
  prepare = Prepare, save = FALSE, verbose = FALSE
)
