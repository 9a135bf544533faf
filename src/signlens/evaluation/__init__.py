"""Model scores, cross-validation, data set audits and their reports."""
