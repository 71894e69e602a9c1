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

  # A column of the design as Python sees it. An axis holds only finite numbers, so a column with Inf goes as
  # text. An entry of a list column is labelled by its code.
  levels_of <- function(column) {
    if (is_plain(column) && !any(is.infinite(column))) return(column)
    if (!is.list(column)) return(as.character(column))
    code <- vapply(column, deparse1, "", control = "digits17")
    labels <- make.unique(strtrim(vapply(column[!duplicated(code)], deparse1, ""), 60))
    labels[match(code, unique(code))]
  }

  # An axis keeps 15 digits, so 1/3 comes back as a number that is only close to it.
  rounded <- function(levels) if (is.numeric(levels)) ifelse(is.na(levels), NA, sprintf("%.15g", levels + 0)) else levels

  # A row of the design. An override may give a level that the design lacks.
  condition_of <- function(levels) {
    condition <- given$design[1, , drop = FALSE]
    same <- rep(TRUE, nrow(given$design))
    for (place in seq_along(levels)) {
      column <- given$design[[place]]
      level <- if (is.null(levels[[place]])) NA else levels[[place]]
      matches <- rounded(levels_of(column)) %in% rounded(level)
      same <- same & matches
      if (!any(matches) && is.list(column)) stop("the design's ", names(condition)[place], " has no entry ", level)
      if (is.numeric(column)) level <- as.numeric(level)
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

  # The names of a matrix's entries, such as bias.slope. A single row goes by its columns, as in SimDesign.
  entry_names <- function(x) {
    rows <- rownames(x, do.NULL = FALSE, prefix = "")
    columns <- colnames(x, do.NULL = FALSE, prefix = "")
    if (nrow(x) == 1) columns else as.vector(outer(rows, columns, paste, sep = "."))
  }

  # The single values in a result, named as unlist() names them.
  leaves <- function(x) {
    if (is.list(x)) return(do.call(c, lapply(x, leaves)))
    if (!is.null(x) && !is.atomic(x)) stop("Analyse returned a ", class(x)[1], ", which cannot be stored")
    if (is.matrix(x)) x <- structure(as.vector(x), names = entry_names(x))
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
    if (is.matrix(result) && nrow(result) > 1) stop("Analyse returned a matrix; return it inside a list")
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

  # Where a function of the script finds a name: in its closure or at the top level. NULL for a package's names.
  home_of <- function(name, place) {
    while (is.environment(place) && !isNamespace(place) && !identical(place, baseenv())) {
      if (exists(name, place, inherits = FALSE)) return(place)
      place <- if (!identical(place, globalenv())) parent.env(place)
    }
  }

  names_in <- function(f) unique(c(all.names(body(f)), unlist(lapply(formals(f), all.names))))

  # `text` spells out some functions and values, and all that they name. `globals` are the top-level names among it.
  spelt_out <- function(roots) {
    text <- seen <- globals <- character()
    visit <- function(x) {
      if (is.list(x)) {
        text <<- c(text, deparse1(names(x)))
        lapply(x, visit)
      } else if (is.function(x)) {
        text <<- c(text, deparse1(x))
        for (name in names_in(x)) follow(name, home_of(name, environment(x)))
      } else {
        text <<- c(text, paste(serialize(x, NULL, version = 2)[-(1:14)], collapse = "")) # less R's version
      }
    }
    follow <- function(name, home) {
      if (is.null(home) || paste(format.default(home), name) %in% seen) return()
      seen <<- c(seen, paste(format.default(home), name))
      if (identical(home, globalenv())) globals <<- c(globals, name)
      visit(tryCatch(get(name, home), error = function(e) NULL)) # an argument may be missing
    }
    visit(roots)
    list(text = paste(text, collapse = "\n"), globals = globals)
  }

  # All that may decide the rows. A function that nothing names counts too, since get() or an S3 class can call it.
  deciding <- function() {
    steps <- given[c("generate", "analyse", "prepare", "fixed_objects")]
    named <- spelt_out(list(steps, given$summarise))$globals
    is_step <- function(f) any(vapply(unlist(list(steps[1:3], given$summarise)), identical, TRUE, f))
    may_be_called <- function(f) is.function(f) && !is_step(f) && !".simstudy_capture" %in% names_in(f)
    unnamed <- Filter(may_be_called, mget(sort(setdiff(ls(globalenv()), named), method = "radix"), globalenv()))
    control <- given$control[intersect(c("allow_na", "warnings_as_errors"), names(given$control))]
    spelt_out(list(steps, unnamed, Filter(is.list, as.list(given$design)), control))$text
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
