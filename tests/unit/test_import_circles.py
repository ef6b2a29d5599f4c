"""No module leads back to itself through its imports, those inside functions included.

`lint-imports` compares siblings only, so it misses a circle between a package's `__init__.py` and a module in it.
"""

from graphlib import TopologicalSorter

import grimp


def packages_around(module):
    parts = module.split(".")
    return {".".join(parts[:length]) for length in range(1, len(parts))}


def test_there_is_no_import_circle():
    graph = grimp.build_graph("sevenlink", exclude_type_checking_imports=True, cache_dir=None)
    assert {"sevenlink.flows.chain", "sevenlink.tasks.observe"} <= graph.modules
    sorter = TopologicalSorter()
    for module in graph.modules:
        already_started = {module, *packages_around(module)}
        for imported in graph.find_modules_directly_imported_by(module):
            # Importing a module also runs the `__init__.py` of each package around it.
            sorter.add(module, imported, *(packages_around(imported) - already_started))
    assert set(sorter.static_order()) <= graph.modules  # a circle raises CycleError, which names its modules
