# Simulate a data set, and save what R's estimators give for it. Run from this folder: Rscript make.R
library(glmnet); library(jsonlite); library(MASS); library(sandwich)
set.seed(1)
n <- 70
size <- rnorm(n)
d <- data.frame(sapply(c(a = 0.3, b = 0.3, c = 0.6, d = 2, e = 4), function(sd) 5 + size + sd * rnorm(n)))
d$region <- sample(c("north", "East", "west", "South"), n, TRUE)
d$band <- as.character(cut(size + 0.2 * rnorm(n), c(-Inf, -0.5, 0.5, Inf), c("low", "mid", "top")))
d$shift <- sample(c("day", "late", "night"), n, TRUE)
d$y <- d$a + 0.4 * d$d + 3 * (d$region == "west") + exp(size / 2) * rnorm(n)
d <- data.frame(lapply(d, function(v) if (is.numeric(v)) round(v, 3) else v))
write.csv(d, "data.csv", row.names = FALSE, quote = FALSE)
d$region <- factor(d$region, c("East", "north", "South", "west"))  # R's order in any locale but C

full <- lm(y ~ ., d)
x <- model.matrix(full)[, -1]
slopes <- coef(full)[-1]
robust <- vcovHC(full, "HC3")

selected <- function(start, direction, k) {
  fit <- step(start, formula(full), direction = direction, k = k, trace = 0)
  list(moves = I(substring(fit$anova$Step[-1], 3)), coefficients = as.list(coef(fit)), aic = AIC(fit))
}

# Fox and Monette's generalised VIF of each term, to the power of one over its number of columns
vifs <- function(fit) {
  m <- model.matrix(fit); r <- cor(m[, -1]); term <- attr(m, "assign")[-1]
  one <- function(t) (det(r[term == t, term == t, drop = FALSE]) * det(r[term != t, term != t]) / det(r))^(1 / sum(term == t))
  setNames(sapply(unique(term), one), labels(terms(fit)))
}
kept <- full; dropped <- list()
while (max(v <- vifs(kept)) >= 1.06) {
  dropped[[names(which.max(v))]] <- max(v)
  kept <- update(kept, paste(". ~ . -", names(which.max(v))))
}

pcr <- function(scaled) {
  axes <- prcomp(x, scale. = scaled)
  b <- drop(axes$rotation[, 1:4] %*% coef(lm(d$y ~ axes$x[, 1:4]))[-1]) / if (scaled) axes$scale else 1
  c(mean(d$y) - sum(b * colMeans(x)), b)
}

write_json(auto_unbox = TRUE, digits = 12, pretty = TRUE, path = "expected.json", list(
  names = colnames(x),
  ols = list(
    table = unname(cbind(coef(summary(full)), confint(full))), vif = diag(solve(cor(x))),
    r_squared = summary(full)$r.squared, adjusted_r_squared = summary(full)$adj.r.squared,
    aic = AIC(full), bic = BIC(full), f_statistic = summary(full)$fstatistic[[1]]
  ),
  hc3 = list(se = sqrt(diag(robust)), f_statistic = drop(slopes %*% solve(robust[-1, -1], slopes)) / ncol(x)),
  forward = list(aic = selected(lm(y ~ 1, d), "forward", 2), bic = selected(lm(y ~ 1, d), "forward", log(n))),
  backward = list(aic = selected(full, "backward", 2), bic = selected(full, "backward", log(n))),
  vif = list(dropped = dropped, coefficients = as.list(coef(kept))),
  ridge = coef(lm.ridge(y ~ ., d, lambda = 5)),
  lasso = as.vector(coef(glmnet(x, d$y, lambda = 0.08, thresh = 1e-22))),
  pcr_correlation = pcr(TRUE), pcr_covariance = pcr(FALSE)
))
