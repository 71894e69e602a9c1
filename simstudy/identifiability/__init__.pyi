from .checking.check import check as check
from .checking.for_fits import Identification as Identification
from .checking.for_fits import identification as identification
from .checking.for_fits import is_identified as is_identified
from .checking.result import Check as Check
from .minor_tests import closed_form as closed_form
from .recovery import Recovery as Recovery
