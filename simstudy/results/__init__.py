"""From stored rows to performance measures, tables, figures and the report."""
