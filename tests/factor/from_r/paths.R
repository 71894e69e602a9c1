# Records what lavaan makes of path models, on the data of make.R. Run it in this folder: Rscript paths.R
suppressMessages(library(lavaan))
read <- function(name) transform(read.csv(paste0(name, ".csv")), g = rep(1:2, c(180, 120)), school = 0:299 %/% 5, w = 1 + 0:299 %% 3)
heavy <- read("heavy")
incomplete <- read("incomplete")
ordinal <- read("ordinal")

paths <- "A =~ x1 + x2 + x3; x4 ~ A + x8 + x9; x5 ~ x4"
factors <- "A =~ x1 + x2 + x3; B =~ x5 + x4 + x6"
mediated <- "A =~ x1 + x2 + x3; x5 ~ A; x4 ~ x5"
run <- function(syntax, data, ...) sem(syntax, data, fixed.x = FALSE, ...)
grouped <- function(data, ...) run(factors, data, group = "g", group.equal = c("loadings", "intercepts"), ...)

record <- function(case, fit, measures, freed = FALSE) {
  table <- subset(parTable(fit), free > 0 & op != "|")
  name <- function(rows) paste0(rows$lhs, rows$op, rows$rhs, ifelse(rows$group > 1, ".g2", ""))
  rows <- function(what, name, value) data.frame(case, what, name, value = signif(value, 8))
  best <- if (freed) transform(modindices(fit, sort. = TRUE)[1:3, ], group = 1)
  rbind(rows("estimate", name(table), table$est), rows("se", name(table), table$se),
        if (length(measures)) rows("measure", names(measures), unclass(fitMeasures(fit))[measures]),
        if (freed) rows("fall", name(best), best$mi), if (freed) rows("change", name(best), best$epc))
}
normal <- c(chi_square = "chisq", df = "df", cfi = "cfi", tli = "tli", rmsea = "rmsea", srmr = "srmr", loglik = "logl", bic = "bic")
scaled <- c(chi_square = "chisq.scaled", df = "df")

write.csv(rbind(
  record("paths", run(paths, heavy), normal, freed = TRUE),
  record("paths_scaled", run(paths, heavy, estimator = "MLMV"), scaled),
  record("paths_gls", run(paths, heavy, estimator = "GLS"), normal[1:5]),
  record("paths_fiml", run(paths, incomplete, missing = "ml"), normal),
  record("paths_fiml_robust", run(paths, incomplete, missing = "ml", estimator = "MLR"), NULL),
  record("groups", grouped(heavy), normal),
  record("groups_scaled", grouped(heavy, estimator = "MLMV"), scaled),
  record("groups_fiml", grouped(incomplete, missing = "ml"), normal),
  record("clusters", run(paths, heavy, cluster = "school"), NULL),
  record("clusters_fiml", run(paths, incomplete, cluster = "school", missing = "ml"), NULL),
  record("weights", run(paths, heavy, sampling.weights = "w"), NULL),
  subset(record("ordinal", run(mediated, ordinal, ordered = TRUE, parameterization = "theta"), scaled), what == "measure")
), "paths.csv", row.names = FALSE, quote = FALSE)
