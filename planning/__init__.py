"""From a suite to a job: validation, estimates and the trials to begin with. It needs no Prefect."""
