"""Limits on the CPU's instruction set, which both OpenVINO and torch inherit from oneDNN."""

import os

_ISAS_WITHOUT_BF16 = {"SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX512_CORE", "AVX512_CORE_VNNI"}


def is_bf16_disabled() -> bool:
    """Test whether ONEDNN_MAX_CPU_ISA excludes bf16. The CPU's flags still report it in that case."""
    return os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in _ISAS_WITHOUT_BF16
