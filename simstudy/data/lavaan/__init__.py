"""Parsing lavaan's model syntax (Rosseel, 2012), for whole models and for lists of residual edges.

`script` finds the syntax in an R script, `syntax` splits it into terms, and `expressions` does the
arithmetic of modifiers, definitions and constraints. `simstudy.sem.reading` makes a model of the terms.
"""
