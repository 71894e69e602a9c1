"""From a run's summary to findings, tables, figures and the report."""
