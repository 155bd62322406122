"""The papers' statements as executable claims.

Each claim computes its own verdict. The checks need the extra ``verify``.

>>> claim = find("eq-21")
>>> claim.check().verdict
<Verdict.REFUTED: 'refuted'>
>>> claim.correction
'eq-21-corrected'
"""

from verification._claim import Claim, claims, find
from verification._findings import Finding, Verdict

__all__ = ["Claim", "Finding", "Verdict", "claims", "find"]
