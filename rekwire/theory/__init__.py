"""What a run may claim: bounds, certificates, and checks against a known model."""

from rekwire import bounds
from rekwire.theory.budgeted import BudgetedValues, budgeted_values
from rekwire.theory.certificate import Certificate, certify
from rekwire.theory.exact_audit import Audit, audit
from rekwire.theory.pac_meter import Reading, meter

__all__ = [
    "Audit",
    "BudgetedValues",
    "Certificate",
    "Reading",
    "audit",
    "bounds",
    "budgeted_values",
    "certify",
    "meter",
]
