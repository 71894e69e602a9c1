# Simulates two classes from each family, and maximises the likelihood with base R's optim, from the truth.
# Run it in this folder: Rscript make.R. It writes rows.csv and fits.csv.
set.seed(2011)
N <- 400

# Gauss-Legendre nodes on (0, 1), by Golub and Welsch's method, for the slash's integral.
i <- 1:59
jacobi <- matrix(0, 60, 60)
jacobi[cbind(i + 1, i)] <- i / sqrt(4 * i^2 - 1)
rule <- eigen(jacobi + t(jacobi), symmetric = TRUE)
nodes <- (rule$values + 1) / 2
weights <- rule$vectors[1, ]^2

# Each density is of z = (y - mu) / sigma, with skewness lambda and unconstrained tail parameters.
given <- function(z, lambda, u) 2 * sqrt(u) * dnorm(z * sqrt(u)) * pnorm(lambda * z * sqrt(u))
skew_normal <- function(z, lambda, tail) given(z, lambda, 1)
skew_t <- function(z, lambda, tail) {
  df <- exp(tail)
  2 * dt(z, df) * pt(lambda * z * sqrt((df + 1) / (df + z^2)), df + 1)
}
skew_slash <- function(z, lambda, tail) {
  nu <- exp(tail) # with u = s^2, the density of U is 2 nu s^(2 nu - 1) ds
  drop(outer(z, nodes^2, function(z, u) given(z, lambda, u)) %*% (weights * 2 * nu * nodes^(2 * nu - 1)))
}
skew_cn <- function(z, lambda, tail) {
  plogis(tail[1]) * given(z, lambda, plogis(tail[2])) + plogis(-tail[1]) * given(z, lambda, 1)
}

families <- list(
  normal = list(density = skew_normal, lambda = NULL, tail = NULL, u = function() rep(1, N)),
  t = list(density = skew_t, lambda = NULL, tail = log(5), u = function() rgamma(N, 2.5, 2.5)),
  skew_normal = list(density = skew_normal, lambda = c(-3, 3), tail = NULL, u = function() rep(1, N)),
  skew_t = list(density = skew_t, lambda = c(-3, 3), tail = log(5), u = function() rgamma(N, 2.5, 2.5)),
  skew_slash = list(density = skew_slash, lambda = c(-3, 3), tail = log(2), u = function() rbeta(N, 2, 1)),
  skew_cn = list(
    density = skew_cn, lambda = c(-3, 3), tail = qlogis(c(0.2, 0.1)),
    u = function() ifelse(runif(N) < 0.2, 0.1, 1)
  )
)

rows <- list()
fits <- list()
for (name in names(families)) {
  family <- families[[name]]
  skewed <- !is.null(family$lambda)
  class <- 1 + (runif(N) < 0.4)
  lambda <- if (skewed) family$lambda[class] else 0
  z <- (lambda * abs(rnorm(N)) + rnorm(N)) / sqrt(1 + lambda^2) / sqrt(family$u())
  y <- rows[[name]] <- round(c(0, 6)[class] + c(1, 1.5)[class] * z, 3)

  # theta holds the first weight's logit, both mu, both log sigma, any lambda, and any tail parameters.
  loglik <- function(theta) {
    lambda <- if (skewed) theta[6:7] else c(0, 0)
    tail <- tail(theta, length(family$tail))
    each <- function(j) family$density((y - theta[1 + j]) / exp(theta[3 + j]), lambda[j], tail) / exp(theta[3 + j])
    sum(log(plogis(theta[1]) * each(1) + plogis(-theta[1]) * each(2)))
  }
  start <- c(qlogis(0.6), 0, 6, 0, log(1.5), family$lambda, family$tail)
  found <- optim(start, loglik, method = "BFGS", control = list(fnscale = -N, reltol = 1e-14, maxit = 5000))
  fits[[name]] <- data.frame(
    family = name, loglik = found$value, weight = plogis(found$par[1]),
    mu1 = found$par[2], mu2 = found$par[3], sigma1 = exp(found$par[4]), sigma2 = exp(found$par[5])
  )
}
write.csv(as.data.frame(rows), "rows.csv", row.names = FALSE)
write.csv(do.call(rbind, fits), "fits.csv", row.names = FALSE)
