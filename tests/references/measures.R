# Writes measures.json: lavaan's fit statistics for some of the cases. Run from this folder: Rscript measures.R

suppressPackageStartupMessages(library(lavaan))
source("read_data.R")

NAMES <- c("cfa_three_factors", "sem_democracy", "sem_mimic", "path_random_x", "path_feedback_loop", "growth_covariates",
           "groups_scalar", "missing_cfa", "missing_groups_scalar", "missing_growth_dropout", "twolevel_cfa",
           "twolevel_covariates", "twolevel_within_only_outcome", "ordinal_likert", "ordinal_binary", "ordinal_mixed")

describe <- function(name) {
  x <- jsonlite::read_json(file.path("cases", paste0(name, ".json")), simplifyVector = TRUE)
  data <- read_data(x$data)
  args <- x$options[names(x$options) != "growth"]
  names(args) <- gsub("_", ".", names(args))
  if (x$needs == "ordinal") args$parameterization <- "theta"
  if (x$needs == "missing") args$missing <- "ml"
  args <- c(list(model = x$syntax, data = data, meanstructure = TRUE), args)
  fit <- suppressWarnings(do.call(if (isTRUE(x$options$growth)) "growth" else "sem", args))
  wanted <- c("chisq", "baseline.chisq", "baseline.df", "rmsea", "cfi", "tli", "srmr_within", "srmr_between")
  measures <- fitMeasures(fit)
  result <- as.list(measures[intersect(wanted, names(measures))])
  if (x$needs != "twolevel") {  # as sem() gives it by default, which models the means only where it must
    args$meanstructure <- NULL
    plain <- suppressWarnings(do.call(if (isTRUE(x$options$growth)) "growth" else "sem", args))
    result$srmr <- unname(fitMeasures(plain, "srmr"))
  }
  if (x$needs == "core") {
    changes <- modindices(fit, sort. = TRUE, minimum.value = 0.5, maximum.number = 40)
    result$changes <- changes[c("lhs", "op", "rhs", "mi", "epc")]
    result$r_squared <- as.list(lavInspect(fit, "rsquare"))
  }
  if (x$needs == "ordinal") result$correlations <- as.data.frame(cov2cor(unclass(lavInspect(fit, "sampstat")$cov)))
  result
}

lines <- vapply(NAMES, function(name) {
  paste0('  "', name, '": ', jsonlite::toJSON(describe(name), auto_unbox = TRUE, digits = I(7)))
}, "")
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "measures.json")
