"""What users do with a design: the steps that join studies, the engine and results."""
