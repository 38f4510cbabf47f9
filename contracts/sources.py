"""Where a suite's cases come from."""

CasesSource = str
