"""Rules about the source that `lint-imports` cannot state."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("deep_worker", "dwcli", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    imports["deep_worker"].discard("deep_worker.api")  # only type checkers see this import
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules)  # a circle raises CycleError
