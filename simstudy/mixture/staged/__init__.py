"""The default search: EM under each covariance structure and family in turn, compared by BIC."""
