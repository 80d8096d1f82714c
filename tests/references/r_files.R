# Writes the R files that tests/test_files.py reads. Run it in this folder.
words <- c("never", "sometimes", "always")
survey <- data.frame(
  y = c(1.5, NA, 3, 4.5, 2, 7),
  answer = ordered(words[c(3, 1, 2, NA, 1, 3)], words),
  site = factor(c("Z\u00fcrich", "Bern", "Bern", "Z\u00fcrich", "Bern", "Z\u00fcrich")),
  count = c(1L, 2L, NA, 4L, 0L, 3L),
  day = as.Date("1970-01-01") + c(1, 5, 2, 8, 3, 4)
)
survey$coded <- structure(c(1, 2, 9, 1, 3, 2), labels = c(low = 1, refused = 9), na_values = 9,
                          class = c("haven_labelled_spss", "haven_labelled", "vctrs_vctr", "double"))
# bit64's 20240101000000001 and its successor, and its NA
bits <- function(last) readBin(as.raw(c(last, 0x32, 0x3d, 0xb5, 0x3d, 0xe8, 0x47, 0)), "double", endian = "little")
survey$id <- structure(c(bits(1), bits(1), bits(2), bits(2), bits(2), -0), class = "integer64")
saveRDS(structure(survey, class = c("tbl_df", "tbl", "data.frame")), "data/survey.rds")
codebook <- data.frame(variable = "y", meaning = "outcome")
covariances <- matrix(c(2, 1, 1, 3), 2, dimnames = list(c("a", "b"), c("a", "b")))
again <- survey["y"]
save(codebook, survey, again, words, covariances, file = "data/survey.RData")

# Columns that are no plain vectors, as base R, tidyr, haven, readr and data.table leave them.
columns <- data.frame(x = c(1, 2, NA, 4, 5, 6), y = c(2, 1, 4, 3, 7, 5), row.names = letters[6:1])
columns$arm <- factor(c("placebo", "low", "high", NA, "low", "placebo"), c("placebo", "unused", "low", "high"))
columns$dose <- factor(c(10, 2, 2, 1, 10, 1), c(10, 2, 1))
columns$kept_na <- addNA(columns$arm)
columns$scaled <- scale(columns$x)
columns$scaled_by_name <- scale(columns["x"])
columns$whole <- matrix(c(1L, NA, 3:6))
columns$named <- I(setNames(c(3, 1, 4, 1, 5, 9), letters[1:6]))
columns$tabled <- as.table(array(c(3L, 1L, 4L, 1L, 5L, 9L)))
columns$powers <- poly(columns$y, 2)
columns$words <- matrix(letters[1:12], 6)
columns$listed <- list(1, 1:2, NULL, "a", list(b = 1), sum)
columns$frames <- split(data.frame(a = 1:6), 1:6)
columns$nested <- data.frame(a = 1:6, b = 6:1)
columns$time <- as.POSIXct("1970-01-01", "UTC") + 1:6
columns$calendar <- as.POSIXlt(columns$time)
columns$span <- as.difftime(1:6, units = "days")
columns$countdown <- 6:1
columns$series <- ts(c(3, 1, 4, 1, 5, 9), start = 2001)
labelled <- function(values, labels) structure(values, labels = labels, class = c("haven_labelled", "vctrs_vctr", typeof(values)))
columns$answer <- labelled(c(1L, 2L, NA, 1L, 3L, 2L), c(low = 1L, high = 3L))
columns$sex <- labelled(c("f", "m", "f", NA, "m", "f"), c(female = "f", male = "m"))
attr(columns, "problems") <- new("externalptr")
saveRDS(columns, "data/columns.rds")
regression <- lm(y ~ x, columns)
twice <- function(x) 2 * x
save(columns, regression, twice, file = "data/columns.RData")
