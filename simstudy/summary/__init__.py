"""From stored rows to performance measures with their Monte Carlo errors."""
