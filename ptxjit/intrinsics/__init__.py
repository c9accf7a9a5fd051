"""All that a kernel may call, operators included. Importing this fills the table of overloads."""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
