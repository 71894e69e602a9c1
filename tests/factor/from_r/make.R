# Simulates three small data sets, and records what R, lavaan and GPArotation make of them.
# Run it in this folder: Rscript make.R
suppressMessages({library(lavaan); library(GPArotation); library(jsonlite)})
set.seed(2011)
N <- 300
names <- paste0("x", 1:9)
pattern <- cbind(c(.8, .7, .6, .3, 0, 0, 0, 0, 0), c(0, 0, 0, .5, .7, .8, 0, 0, 0), c(0, 0, 0, 0, 0, 0, .7, .6, .65))
phi <- matrix(c(1, .3, .2, .3, 1, .4, .2, .4, 1), 3)
sigma <- pattern %*% phi %*% t(pattern)
sigma[1, 7] <- sigma[7, 1] <- sigma[1, 7] + .1
diag(sigma) <- 1
normal <- function() matrix(rnorm(N * 9), N, dimnames = list(NULL, names)) %*% chol(sigma)
frame <- function(x) setNames(as.data.frame(x), names)

heavy <- frame(round(sweep(normal() / sqrt(rchisq(N, 8) / 8), 2, 1:9 / 4, "*") + 3, 3))
ordinal <- frame(matrix(findInterval(sweep(normal(), 2, rep(c(-.5, 0, .5), 3)), c(-1, 0, .9)) + 1, N))
incomplete <- frame(round(normal() + 1, 3))
incomplete$x2[incomplete$x1 > 1.5] <- NA
incomplete[, 4:9][matrix(runif(N * 6) < .15, N)] <- NA
for (name in c("heavy", "ordinal", "incomplete")) {
  write.csv(get(name), paste0(name, ".csv"), row.names = FALSE, na = "", quote = FALSE)
}

plain <- function(x) unname(unclass(x))
model <- "A =~ x1 + x2 + x3 + x4; B =~ x4 + x5 + x6; C =~ x7 + x8 + x9; A ~~ 0*C; x1 ~~ x7"
exploratory <- paste("efa('e')*A + efa('e')*B + efa('e')*C =~", paste(names, collapse = " + "))

# Standardised estimates under simstudy's names. `measures` maps those names to lavaan's.
values <- function(fit, measures = NULL, errors = TRUE) {
  table <- standardizedSolution(fit)
  loadings <- function(column) {
    rows <- table[table$op == "=~", ]
    out <- matrix(0, 9, 3)
    out[cbind(match(rows$rhs, names), match(rows$lhs, c("A", "B", "C")))] <- rows[[column]]
    out
  }
  standard <- lavInspect(fit, "std")
  c(list(loadings = loadings("est.std"), factor_correlations = plain(standard$psi), uniquenesses = plain(diag(standard$theta))),
    if (errors) list(loading_se = loadings("se")),
    lapply(measures, function(each) plain(fitMeasures(fit, each))))
}
interval <- function(suffix) paste0(c("rmsea.ci.lower", "rmsea.ci.upper"), suffix)
unscaled <- list(df = "df", chi_square_uncorrected = "chisq", cfi = "cfi", tli = "tli", srmr = "srmr")
scaled <- list(df = "df", chi_square = "chisq.scaled", p_value = "pvalue.scaled", srmr = "srmr")
latent <- c(scaled, list(cfi = "cfi.robust", tli = "tli.robust", rmsea = "rmsea.robust", rmsea_interval = interval(".robust")))
run <- function(syntax, data, ...) cfa(syntax, data, std.lv = TRUE, ...)
wishart <- function(syntax, ...) run(syntax, heavy, likelihood = "wishart", ...)
tight <- list(gpa.tol = 1e-6, rstarts = 3, max.iter = 500, geomin.epsilon = .01)
case <- function(data, options, expected) list(data = data, options = options, expected = expected)
cfa_case <- function(data, options, expected) case(data, c(list(model = model), options), expected)
efa_case <- function(data, options, expected) case(data, c(list(k = 3), options), expected)

classic <- factanal(heavy, 3, rotation = "none", control = list(opt = list(factr = 1)))
unrotated <- plain(classic$loadings)
orthogonal <- plain(varimax(unrotated, eps = 1e-14)$loadings)
oblique <- function(found) list(loadings = plain(found$loadings), factor_correlations = plain(found$Phi))
turned <- promax(orthogonal)
standard <- frame(scale(heavy))
least_squares <- values(run(exploratory, standard, estimator = "ULS", rotation = "varimax", rotation.args = tight), errors = FALSE)
robust <- wishart(model, estimator = "MLMV")
adjustment <- lavInspect(robust, "test")$scaled.shifted
bartlett <- (N - 1 - (2 * 9 + 5) / 6 - 2 * 3 / 3) / (N - 1)

cases <- list(
  ml = efa_case("heavy", list(rotation = "none", test = "normal"), list(
    loadings = unrotated, uniquenesses = plain(classic$uniquenesses), chi_square = plain(classic$STATISTIC), p_value = plain(classic$PVAL))),
  varimax = efa_case("heavy", list(), list(loadings = orthogonal)),
  promax = efa_case("heavy", list(rotation = "promax"), list(loadings = plain(turned$loadings))),
  oblimin = efa_case("heavy", list(rotation = "oblimin"), oblique(oblimin(orthogonal, eps = 1e-6))),
  geomin = efa_case("heavy", list(rotation = "geomin"), oblique(geominQ(orthogonal, eps = 1e-6))),
  varimax_errors = efa_case("heavy", list(test = "normal"), values(wishart(exploratory, rotation = "varimax", rotation.args = tight), unscaled)),
  oblimin_robust_errors = efa_case("heavy", list(rotation = "oblimin"), values(wishart(exploratory, estimator = "MLM", rotation = "oblimin", rotation.args = tight))),
  edges = efa_case("heavy", list(edges = "x1~~x7", rotation = "geomin", test = "normal"), values(wishart(paste(exploratory, "; x1 ~~ x7"), rotation = "geomin", rotation.args = tight), unscaled)),
  uls = efa_case("heavy", list(method = "uls"), least_squares),
  principal_axis = efa_case("heavy", list(method = "principal_axis"), least_squares),
  gls = efa_case("heavy", list(method = "gls", test = "normal"), local({
    fit <- run(exploratory, standard, estimator = "GLS", rotation = "none")
    list(uniquenesses = plain(diag(lavInspect(fit, "est")$theta)), chi_square = plain(fitMeasures(fit, "chisq")))
  })),
  dwls = efa_case("ordinal", list(edges = "x1~~x7", rotation = "oblimin"), values(run(paste(exploratory, "; x1 ~~ x7"), ordinal, ordered = names, rotation = "oblimin", rotation.args = tight), latent)),
  fiml = efa_case("incomplete", list(edges = "x1~~x7", rotation = "geomin", test = "normal"), values(run(paste(exploratory, "; x1 ~~ x7"), incomplete, missing = "ml", rotation = "geomin", rotation.args = tight), list(chi_square = "chisq", cfi = "cfi", loglik = "logl"))),
  cfa_ml = cfa_case("heavy", list(test = "normal"), values(wishart(model), unscaled)),
  cfa_ml_scaled = cfa_case("heavy", list(), c(values(robust), list(
    chi_square = bartlett * plain(fitMeasures(robust, "chisq")) / adjustment$scaling.factor + adjustment$shift.parameter))),
  cfa_gls = cfa_case("heavy", list(method = "gls", test = "normal"), values(run(model, heavy, estimator = "GLS"), c(unscaled, list(rmsea = "rmsea", rmsea_interval = interval(""))))),
  cfa_uls = cfa_case("heavy", list(method = "uls"), values(run(model, standard, estimator = "ULS"), errors = FALSE)),
  cfa_dwls = cfa_case("ordinal", list(), values(run(model, ordinal, ordered = names), latent)),
  cfa_ordinal_uls = cfa_case("ordinal", list(method = "uls"), values(run(model, ordinal, ordered = names, estimator = "ULSMV"), scaled)),
  cfa_fiml = cfa_case("incomplete", list(test = "normal"), values(run(model, incomplete, missing = "ml"), list(chi_square = "chisq", cfi = "cfi", tli = "tli", loglik = "logl"))),
  cfa_fiml_robust = cfa_case("incomplete", list(), values(run(model, incomplete, missing = "ml", estimator = "MLR")))
)

scores <- function(method) plain(factanal(heavy, 3, rotation = "none", scores = method, control = list(opt = list(factr = 1)))$scores[1:5, ])
components <- function(scale) with(prcomp(heavy, scale. = scale), list(eigenvalues = sdev^2, eigenvectors = plain(rotation), scores = plain(x[1:5, ])))
write_json(list(
  versions = list(R = R.version.string, lavaan = as.character(packageVersion("lavaan")), GPArotation = as.character(packageVersion("GPArotation"))),
  cases = cases,
  scores = list(regression = scores("regression"), bartlett = scores("Bartlett")),
  pca = list(correlation = components(TRUE), covariance = components(FALSE))
), "values.json", digits = I(8), auto_unbox = TRUE)
