from typing import Any

INSTRUCTION_SETS: dict[str, tuple[Any, Any]]
BASES: dict[str, int]
WAVELETS: dict[str, int]
COMBINERS: dict[str, int]
STEP_KINDS: dict[str, int]
ELEMENTARY: dict[str, int]
LOSSES: dict[str, int]
HAS_BFLOAT16: bool
Plan: Any

def allocate_with(floats: Any, doubles: Any) -> None: ...
def current_tensors(watch: Any) -> list[Any] | None: ...
def copy_of(tensor: Any) -> Any: ...
