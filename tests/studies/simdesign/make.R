# Runs each script with SimDesign itself, and saves what Summarise gave. The saved values are from version 2.24.
for (name in c("medians", "regression", "ttest")) {
  set.seed(1)
  script <- new.env()
  sys.source(paste0(name, ".R"), script)
  ours <- c("REPLICATIONS", "SIM_TIME", "RAM_USED", "SEED", "COMPLETED", "ERRORS", "WARNINGS")
  table <- as.data.frame(script$result)
  write.csv(table[setdiff(names(table), c(ours, names(script$Design)))], paste0(name, ".csv"), row.names = FALSE)
}
