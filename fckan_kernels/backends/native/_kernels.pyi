from typing import Any

INSTRUCTION_SETS: dict[str, tuple[Any, Any]]
BASES: dict[str, int]
WAVELETS: dict[str, int]
COMBINERS: dict[str, int]
