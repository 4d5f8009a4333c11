from graphlib import TopologicalSorter

import grimp


def test_no_files_import_each_other_in_a_circle():
    """import-linter holds this for the flows. In `cier`, folders may need each other's files."""
    graph = grimp.build_graph("cier", cache_dir=None)
    # The package's own imports are lazy, and only name three functions.
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(TopologicalSorter(imports | {"cier": set()}).static_order())
    assert order.index("cier.scoring") < order.index("cier.jobs.job")
