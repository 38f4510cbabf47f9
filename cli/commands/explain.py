def explain() -> int:
    raise NotImplementedError
