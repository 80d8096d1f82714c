# Writes dagitty.json: the independences of random graphs and, for those with no covariance, their equivalent DAGs.
library(dagitty)
library(jsonlite)
set.seed(1)
case <- function(number) {
  names <- paste0("v", seq_len(sample(4:6, 1)))
  pairs <- combn(names, 2)
  kinds <- sample(c("->", "<->", ""), ncol(pairs), TRUE, c(0.4, 0.15 * (number %% 2), 0.5))
  if (!all(names %in% pairs[, kinds == "->"])) return(case(number))
  graph <- dagitty(paste("dag {", paste(paste(pairs[1, ], kinds, pairs[2, ])[kinds != ""], collapse = "; "), "}"))
  lines <- ifelse(kinds == "->", paste(pairs[2, ], "~", pairs[1, ]),
                  paste0(pairs[1, ], ifelse(kinds == "", " ~~ 0*", " ~~ "), pairs[2, ]))
  arrows <- function(dag) I(paste0(edges(dag)$v, ">", edges(dag)$w))
  list(
    syntax = paste(lines, collapse = "; "),
    independences = unname(lapply(impliedConditionalIndependencies(graph), function(own) {
      list(pair = c(own$X, own$Y), given = I(as.character(unlist(own$Z))))
    })),
    equivalents = if (any(kinds == "<->")) list() else lapply(equivalentDAGs(graph, 1000), arrows)
  )
}
write_json(lapply(1:60, case), "dagitty.json", auto_unbox = TRUE)
