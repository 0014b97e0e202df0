"""Make the CMake configs that CMakeDeps wrote work from the prefix, wherever that is."""

import re
from pathlib import Path
from typing import Any

_MACROS = "cmakedeps_macros.cmake"


def cmake_configs(recipe: Any, generated: Path) -> dict[str, str]:
    """Map names in the prefix to texts. A recipe that installs its own config gets none."""
    name = recipe.cpp_info.get_property("cmake_file_name") or recipe.ref.name
    kinds = r"-config|Config|-config-version|ConfigVersion|Targets|-Target-\w+|-\w+-\w+-data"
    own = re.compile(rf"{re.escape(name)}({kinds})\.cmake")
    files = [file for file in sorted(generated.iterdir()) if own.fullmatch(file.name)]
    return {
        f"lib/cmake/{name}/{file.name}": file.read_text("utf-8").replace(
            recipe.package_folder, "${CMAKE_CURRENT_LIST_DIR}/../../.."
        )
        for file in ([*files, generated / _MACROS] if files else [])
    }
