# Vectors as results, several analyses, and results that differ between conditions.
library(SimDesign)

Design <- createDesign(N = c(10, 30), shift = c(0, 0.8), sd.ratio = c(1, 3))

Generate <- function(condition, fixed_objects) {
  Attach(condition)
  data.frame(group = gl(2, N), y = c(rnorm(N), rnorm(N, shift, sd.ratio)))
}

welch <- function(condition, dat, fixed_objects) {
  test <- t.test(dat$y[dat$group == 2], dat$y[dat$group == 1])
  c(p = test$p.value, difference = unname(test$estimate[1] - test$estimate[2]))
}

student <- function(condition, dat, fixed_objects) {
  AnalyseIf(sd.ratio == 1, condition)
  c(p = t.test(dat$y[dat$group == 2], dat$y[dat$group == 1], var.equal = TRUE)$p.value)
}

Summarise <- function(condition, results, fixed_objects) {
  c(
    power = EDR(results[grep("[.]p$", names(results))], alpha = fixed_objects$alpha),
    rmse = RMSE(results$welch.difference, condition$shift)
  )
}

result <- runSimulation(
  Design,
  replications = 400, generate = Generate, analyse = list(welch = welch, student = student),
  summarise = Summarise, fixed_objects = list(alpha = 0.1), save = FALSE, verbose = FALSE
)
