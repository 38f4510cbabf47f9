def improve() -> int:
    raise NotImplementedError
