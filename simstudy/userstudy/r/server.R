# Runs one script as Rscript would, and then calls its functions on request (see process.py).
# Requests arrive on standard input in R's serialisation format. A reply is one marked line of standard output:
# the high half of each byte as a letter, then each low half.
# These helpers see base R alone, so a script may define any name.
local(envir = new.env(parent = baseenv()), {
  generator <- NULL # the script's kind of random generator, as a state of it

  # Packages may set the generator's state as they load, so the seed is fixed before and the kind noted after.
  run_script <- function(path, text) {
    started_in <- getwd()
    if (dir.exists(dirname(path))) setwd(dirname(path))
    script_folder <- getwd()
    set.seed(0)
    callCC(function(leave) {
      options(simstudy.leave_script = leave)
      suppressPackageStartupMessages(eval(parse(text = text, encoding = "UTF-8"), globalenv()))
    })
    if (getwd() == script_folder) setwd(started_in)
    set.seed(0)
    generator <<- globalenv()$.Random.seed
    NULL
  }

  argument_names <- function(name) {
    found <- get0(name, globalenv(), mode = "function")
    if (is.null(found)) stop("it defines no function ", name)
    as.list(names(formals(found)))
  }

  # set.seed has only 2^32 states, so the two usual generators have their whole state filled with `words`.
  seed <- function(words) {
    if (generator[1] == 10403L) return(assign(".Random.seed", c(10403L, 624L, words), globalenv())) # R's default
    assign(".Random.seed", generator, globalenv())
    set.seed(words[1])
    state <- globalenv()$.Random.seed
    if (length(state) == 626) state[3:626] <- words # Mersenne-Twister
    if (length(state) == 7) state[2:7] <- abs(words[1:6]) # L'Ecuyer-CMRG
    assign(".Random.seed", state, globalenv())
  }

  call_function <- function(name, words, converted, arguments) {
    seed(words)
    value <- do.call(name, restored(arguments), quote = TRUE, envir = globalenv())
    if (converted) plain(value, inner = FALSE) else opaque(value)
  }

  # Python sends back the bytes of whatever it got from R and has not changed.
  restored <- function(x) {
    if (is.raw(x)) return(unserialize(x))
    if (!is.list(x)) return(x)
    if (!is.object(x)) return(lapply(x, restored))
    if (any(vapply(x, is.raw, TRUE))) stop("Python changed a data.frame that has a column which only R can hold")
    x
  }

  opaque <- function(x) structure(list(), kind = "opaque", label = class(x)[1], original = serialize(x, NULL, xdr = FALSE))

  # Reduces a value to lists and vectors, with the bytes of the `original` wherever that loses something.
  plain <- function(x, inner = TRUE) {
    if (is.null(x) || (is.double(x) && is.null(attributes(x)) && !anyNA(x))) return(x)
    if (!typeof(x) %in% c("list", "logical", "integer", "double", "character")) return(opaque(x))
    if (is.data.frame(x)) {
      rows <- if (is.character(attr(x, "row.names"))) enc2utf8(rownames(x))
      view <- structure(lapply(unclass(x), column), kind = "data.frame", size = nrow(x), rows = rows)
    } else if (is.list(x)) {
      view <- lapply(unclass(x), plain)
    } else if (length(x) == 1 && inner && length(dim(x)) < 2) {
      # A single value in a list loses the name that R so often leaves on it.
      return(if (is.factor(x)) enc2utf8(as.character(x)) else as.vector(vector_of(x)))
    } else {
      view <- vector_of(x)
    }
    if (!survives(x)) attr(view, "original") <- serialize(x, NULL, xdr = FALSE)
    view
  }

  # Whether Python would write the same value back. A list answers for its single values, which have no original.
  survives <- function(x) {
    labels <- names(x)
    if (!is.null(labels) && (anyDuplicated.default(labels) || anyNA(labels) || !all(nzchar(labels)))) return(FALSE)
    kept <- if (is.list(x) || is.null(dim(x))) "names" else if (length(dim(x)) > 1) "dim"
    if (!all(names(attributes(x)) %in% kept)) return(FALSE)
    if (!is.list(x)) return(!is.integer(x) && !anyNA(x))
    for (item in x[lengths(x) == 1]) {
      if (is.atomic(item) && (is.integer(item) || is.na(item) || !is.null(attributes(item)))) return(FALSE)
    }
    !is.null(labels)
  }

  column <- function(x) if (is.atomic(x) && is.null(dim(x)) && !is.complex(x)) unname(vector_of(x)) else opaque(x)

  vector_of <- function(x) {
    if (is.double(x) && identical(names(attributes(x)), "names")) return(`names<-`(x, enc2utf8(names(x))))
    labels <- if (length(dim(x)) > 1) list(dim = as.vector(dim(x))) else list(names = names(x))
    if (is.matrix(x)) labels <- c(labels, list(rows = rownames(x), columns = colnames(x)))
    if (is.factor(x)) labels <- c(labels, list(categories = levels(x), ordered = is.ordered(x)))
    if (inherits(x, "integer64")) {
      x <- as.numeric(bit64::as.character.integer64(x))
      if (any(abs(x) >= 2^53, na.rm = TRUE)) stop("an integer64 is too large to be held exactly; return it as text")
    }
    attributes(x) <- NULL
    if (is.character(x)) x <- enc2utf8(x)
    attributes(x) <- lapply(labels, function(each) if (is.character(each)) enc2utf8(each) else each)
    x
  }

  steps <- list(run = run_script, arguments = argument_names, call = call_function)

  answer <- function(request) {
    warnings <- list()
    note <- function(w) {
      if (getOption("warn") >= 2 || getOption("warn") < 0) return() # the script made them errors, or silenced them
      if (length(warnings) < 10) warnings[[length(warnings) + 1]] <<- enc2utf8(conditionMessage(w))
      tryInvokeRestart("muffleWarning")
    }
    failed <- function(e) {
      list(error = enc2utf8(conditionMessage(e)), lacks_package = if (inherits(e, "packageNotFoundError")) e$package)
    }
    step <- steps[[request[[1]]]]
    reply <- tryCatch(list(value = withCallingHandlers(do.call(step, request[-1]), warning = note)), error = failed)
    c(reply, list(warnings = warnings))
  }

  # A script may close all connections, and open another under the same number.
  input <- NULL
  next_request <- function() {
    is_open <- any(getAllConnections() == input) && identical(getConnection(input), input)
    if (!is_open) input <<- file("stdin", "rb")
    tryCatch(unserialize(input), error = function(e) quit("no"))
  }

  repeat {
    request <- next_request()
    bytes <- serialize(answer(request), NULL, xdr = FALSE, version = 2)
    while (sink.number() > 0) sink()
    halves <- c(rawShift(bytes, -4), bytes & as.raw(15))
    cat("\001simstudy:", rawToChar(halves | as.raw(64)), "\n", sep = "")
    flush(stdout())
  }
})
