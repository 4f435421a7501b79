"""Loads the kernels of the compiled search."""

from functools import cache

import numpy as np

from probgram.inference.search.config import DEFAULT_CONFIG
from probgram.inference.search.flat.engine import TreeSearch, make_site
from probgram.inference.search.flat.enumeration import TreeTable
from probgram.inference.search.scan import ScanSite
from probgram.runtime.deadline import NO_DEADLINE
from probgram.runtime.seeds import make_rng


@cache
def load_tree_kernels() -> None:
    """Compile them, or load them from the cache. They call few others, so another process can do this."""
    rng, x = make_rng(0), np.arange(1.0, 33.0)[None]
    ones = np.ones_like(x)
    site = make_site(ScanSite(ones[0], np.sqrt(x[0] + x[0] % 5), ones), np.arange(x.size), x, False)
    assert site
    table = TreeTable(x, (), 20, rng, [])
    search = TreeSearch(site, table.find_trees(site, 1, 1), table.make_operands(5), (), DEFAULT_CONFIG, rng)
    search.run_proposals(1, NO_DEADLINE)
