# Stands in for runSimulation in a SimDesign script, and offers the script's functions to simdesign.py.
# A condition arrives as `levels`: a list with a number or a label for each column of the design.
local(envir = new.env(parent = baseenv()), {
  given <- NULL # the arguments of runSimulation
  current <- NULL # the last condition asked for, with its fixed objects

  # Takes the place of runSimulation, and ends the script. Further arguments are named, but never evaluated.
  capture <- function(design = data.frame(row.names = 1), replications, generate = function(...) NA, analyse,
                      summarise = NULL, prepare = NULL, fixed_objects = NULL, packages = NULL, ...,
                      seed = NULL, control = list()) {
    for (package in packages) library(package, character.only = TRUE)
    others <- names(match.call(expand.dots = FALSE)$...)
    given <<- list(
      design = design, replications = replications, generate = generate, analyse = analyse,
      summarise = if (is.function(summarise)) summarise, prepare = prepare, fixed_objects = fixed_objects,
      seed = seed, control = control, others = others
    )
    getOption("simstudy.leave_script")(NULL)
  }

  is_plain <- function(column) !is.object(column) && (is.numeric(column) || is.logical(column))

  # A column of the design as Python sees it. An entry of a list column is labelled by its code.
  levels_of <- function(column) {
    if (is_plain(column)) return(column)
    if (!is.list(column)) return(as.character(column))
    code <- vapply(column, deparse1, "", control = "digits17")
    labels <- make.unique(strtrim(vapply(column[!duplicated(code)], deparse1, ""), 60))
    labels[match(code, unique(code))]
  }

  # A row of the design. An override may give a level that the design lacks.
  condition_of <- function(levels) {
    condition <- given$design[1, , drop = FALSE]
    same <- rep(TRUE, nrow(given$design))
    for (place in seq_along(levels)) {
      column <- given$design[[place]]
      level <- if (is.null(levels[[place]])) NA else levels[[place]]
      matches <- levels_of(column) %in% level
      same <- same & matches
      if (!any(matches) && is.list(column)) stop("the design's ", names(condition)[place], " has no entry ", level)
      condition[[place]] <- if (any(matches)) column[which.max(matches)] else level
    }
    if (!"ID" %in% names(condition)) condition$ID <- which(same)[1]
    condition
  }

  # prepare() is seeded by the condition alone, so that every process gets the same fixed objects.
  prepared <- function(condition, levels) {
    state <- globalenv()$.Random.seed
    on.exit(assign(".Random.seed", state, globalenv()))
    set.seed(Reduce(function(hash, code) (hash * 31 + code) %% 2147483647, utf8ToInt(deparse1(levels)), 0))
    given$prepare(condition = condition, fixed_objects = given$fixed_objects)
  }

  enter <- function(levels) {
    if (is.null(current) || !identical(current$levels, levels)) {
      condition <- condition_of(levels)
      fixed <- if (is.null(given$prepare)) given$fixed_objects else prepared(condition, levels)
      current <<- list(levels = levels, condition = condition, fixed = fixed)
    }
  }

  apply_to <- function(f, ...) f(..., condition = current$condition, fixed_objects = current$fixed)

  # Calls each of a list of functions, but for those that GenerateIf or AnalyseIf turns away.
  each_that_applies <- function(functions, ...) {
    skip <- function(e) if (!grepl("^(GENERATE|ANALYSE)IF RAISED ERROR", conditionMessage(e))) stop(e)
    Filter(Negate(is.null), lapply(functions, function(f) tryCatch(apply_to(f, ...), error = skip)))
  }

  generate <- function(levels) {
    enter(levels)
    if (is.function(given$generate)) return(apply_to(given$generate))
    drawn <- each_that_applies(given$generate)
    if (length(drawn) == 0) stop("no function in `generate` applies to this condition")
    drawn[[length(drawn)]]
  }

  is_row <- function(x) !is.list(x) || (is.data.frame(x) && nrow(x) == 1)

  analysis <- function(dat) {
    if (is.function(given$analyse)) return(apply_to(given$analyse, dat = dat))
    results <- each_that_applies(given$analyse, dat = dat)
    if (all(vapply(results, is_row, TRUE))) unlist(results) else results
  }

  # The single values in a result, named as unlist() names them.
  leaves <- function(x) {
    if (is.list(x)) return(do.call(c, lapply(x, leaves)))
    if (!is.null(x) && !is.atomic(x)) stop("Analyse returned a ", class(x)[1], ", which cannot be stored")
    as.list(if (is.factor(x) || is.character(x)) structure(as.character(x), names = names(x)) else x + 0)
  }

  named_leaves <- function(x) {
    values <- leaves(x)
    labels <- if (is.null(names(values))) character(length(values)) else names(values)
    labels[labels == ""] <- if (length(values) == 1) "value" else paste0("value", which(labels == ""))
    structure(values, names = make.unique(labels))
  }

  # An NA in a vector fails the replicate, as in SimDesign. In a list it is only a missing value.
  analyse <- function(dat, levels) {
    enter(levels)
    result <- if (isTRUE(given$control$warnings_as_errors)) {
      withCallingHandlers(analysis(dat), warning = function(w) stop(conditionMessage(w), call. = FALSE))
    } else {
      analysis(dat)
    }
    values <- named_leaves(result)
    if (is.list(result) || isTRUE(given$control$allow_na)) values[is.na(values)] <- list(NULL)
    values
  }

  # Some results in this condition, whose shapes show how to hand stored values to Summarise.
  pilot <- function(levels, count) {
    set.seed(0)
    results <- list()
    for (attempt in seq_len(count + 200)) {
      result <- tryCatch(suppressWarnings(analysis(generate(levels))), error = function(e) NULL)
      if (!is.null(result)) results[[length(results) + 1]] <- result
      if (length(results) == count || (attempt == 200 && length(results) == 0)) break
    }
    results
  }

  # The opposite of leaves(): `shape` with its values taken in order from the list `values`.
  refilled <- function(shape, values) {
    used <- 0
    fill <- function(x) {
      taken <- unlist(values[used + seq_along(x)], use.names = FALSE)
      used <<- used + length(x)
      x[] <- if (is.logical(x)) as.logical(taken) else taken
      x
    }
    if (is.list(shape)) rapply(shape, fill, how = "replace") else fill(shape)
  }

  # Results as Summarise takes them: a table if each is one row, a vector if each is one bare number, or a list.
  stacked <- function(results) {
    if (!is_row(results[[1]])) return(results)
    table <- as.data.frame(do.call(rbind, results))
    if (ncol(table) == 1 && is.null(names(results[[1]]))) table[[1]] else table
  }

  summary_of <- function(results) {
    values <- named_leaves(suppressWarnings(apply_to(given$summarise, results = results)))
    unlist(Filter(is.numeric, values))
  }

  measure_names <- function(levels) {
    from <- function(count) {
      results <- pilot(levels, count)
      if (length(results)) names(summary_of(stacked(rep_len(results, 20))))
    }
    as.list(tryCatch(from(1), error = function(e) from(20)))
  }

  # Summarise of the stored `rows`, and its standard deviation over resamples of them.
  summarise <- function(levels, rows, resamples) {
    shape <- pilot(levels, 1)[[1]]
    columns <- names(named_leaves(shape))
    further <- setdiff(names(Filter(function(values) !all(is.na(values)), rows)), columns)
    if (length(further)) stop("only some replicates of a condition have the result ", further[1])
    rows[setdiff(columns, names(rows))] <- NA
    if (is.list(shape)) {
      results <- stacked(.mapply(function(...) refilled(shape, list(...)), unname(rows[columns]), NULL))
    } else {
      results <- stacked(list(shape))
      values <- lapply(unname(rows[columns]), as.vector, if (is.logical(shape)) "logical" else "any")
      results <- if (is.data.frame(results)) list2DF(structure(values, names = names(results))) else values[[1]]
    }
    estimates <- summary_of(results)
    again <- replicate(resamples, {
      taken <- sample.int(nrow(rows), replace = TRUE)
      resample <- if (is.data.frame(results)) list2DF(lapply(results, `[`, taken)) else results[taken]
      tryCatch(summary_of(resample)[names(estimates)], error = function(e) estimates * NA)
    })
    errors <- apply(matrix(again, length(estimates)), 1, stats::sd, na.rm = TRUE)
    Map(c, as.list(estimates), errors)
  }

  # All that decides the rows: the functions and fixed objects, and whatever they name at the top level.
  deciding <- function() {
    found <- list()
    seen <- character()
    visit <- function(x) {
      if (is.list(x)) {
        found[[length(found) + 1]] <<- deparse1(names(x))
        return(lapply(x, visit))
      }
      if (!is.function(x)) return(found[[length(found) + 1]] <<- paste(serialize(x, NULL, version = 2)[-(1:14)], collapse = ""))
      found[[length(found) + 1]] <<- deparse1(x)
      for (name in c(all.names(body(x)), unlist(lapply(formals(x), all.names)))) {
        if (!name %in% seen && exists(name, globalenv(), inherits = FALSE)) {
          seen <<- c(seen, name)
          visit(globalenv()[[name]])
        }
      }
    }
    visit(list(given[c("generate", "analyse", "prepare", "fixed_objects")], Filter(is.list, as.list(given$design))))
    visit(given$control[intersect(c("allow_na", "warnings_as_errors"), names(given$control))])
    paste(found, collapse = "\n")
  }

  describe <- function() {
    if (is.null(given)) stop("the script did not reach its call of runSimulation")
    controls <- setdiff(names(given$control), c("allow_na", "warnings_as_errors"))
    list(
      design = lapply(as.list(given$design), function(column) as.list(unname(levels_of(column)))),
      replications = as.list(given$replications), seed = as.list(utils::head(unlist(given$seed), 1)),
      summarised = !is.null(given$summarise), code = deciding(),
      ignored = as.list(c(given$others, sprintf("control$%s", controls)))
    )
  }

  offered <- mget(c("capture", "describe", "generate", "analyse", "measure_names", "summarise"))
  attach(structure(offered, names = paste0(".simstudy_", names(offered))), name = "simstudy")
})
