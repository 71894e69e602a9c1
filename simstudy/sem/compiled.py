"""The minimiser as machine code, for many fits. A single fit runs it as it stands, and needs no compiler."""

from simstudy.factor.estimation import algebra
from simstudy.factor.estimation.compiled import compile_entry
from simstudy.sem import derivatives, newton

minimise_each = compile_entry(newton.minimise_each, algebra, derivatives, newton)
