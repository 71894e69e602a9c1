# Serves the calls of `_r.py`. Requests arrive on standard input in R's serialisation format.
# A reply is one marked line of standard output: the high half of each byte as a letter, then each low half.
local({
  requests <- file("stdin", "rb")
  scripts <- list()
  functions <- list()

  # Runs a script once, in an environment of its own, and returns the names of the function's arguments.
  load_function <- function(path, text, name) {
    if (is.null(scripts[[paste(path, text)]])) {
      if (dir.exists(dirname(path))) {
        previous <- setwd(dirname(path))
        on.exit(setwd(previous))
      }
      script <- new.env(parent = globalenv())
      set.seed(0)
      suppressPackageStartupMessages(eval(parse(text = text, encoding = "UTF-8"), script))
      scripts[[paste(path, text)]] <<- script
    }
    found <- get0(name, scripts[[paste(path, text)]], mode = "function")
    if (is.null(found)) stop("it defines no function ", name)
    functions[[length(functions) + 1]] <<- found
    as.list(names(formals(found)))
  }

  call_function <- function(number, seed) {
    arguments <- unserialize(requests)
    set.seed(seed)
    plain(do.call(functions[[number]], c(arguments[[1]], arguments[[2]])), inner = FALSE)
  }

  # Reduces a result to lists and vectors. A single number in a list loses the name that R so often leaves on it.
  plain <- function(x, inner = TRUE) {
    if (is.null(x)) return(NULL)
    if (is.list(x)) {
      items <- lapply(x, plain)
      return(if (is.data.frame(x)) structure(lapply(items, unname), rows = nrow(x)) else items)
    }
    if (is.factor(x)) x <- structure(as.character(x), names = names(x))
    if (!typeof(x) %in% c("logical", "integer", "double", "character")) {
      stop("the result holds a ", class(x)[1], "; return numbers, text, truth values, or lists of them")
    }
    if (is.character(x)) x <- enc2utf8(x)
    attributes(x) <- if (length(dim(x)) > 1) list(dim = as.vector(dim(x))) else if (length(x) > 1 || !inner) list(names = names(x))
    x
  }

  answer <- function(request) {
    warnings <- list()
    note <- function(w) {
      if (length(warnings) < 10) warnings[[length(warnings) + 1]] <<- enc2utf8(conditionMessage(w))
      tryInvokeRestart("muffleWarning")
    }
    failed <- function(e) {
      list(error = enc2utf8(conditionMessage(e)), lacks_package = inherits(e, "packageNotFoundError"))
    }
    step <- if (request[[1]] == "load") load_function else call_function
    reply <- tryCatch(list(value = withCallingHandlers(do.call(step, request[-1]), warning = note)), error = failed)
    c(reply, list(warnings = warnings))
  }

  repeat {
    request <- tryCatch(unserialize(requests), error = function(e) quit("no"))
    bytes <- serialize(answer(request), NULL, xdr = FALSE, version = 2)
    while (sink.number() > 0) sink()
    halves <- c(rawShift(bytes, -4), bytes & as.raw(15))
    cat("\001simstudy:", rawToChar(halves | as.raw(64)), "\n", sep = "")
    flush(stdout())
  }
})
