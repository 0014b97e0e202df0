"""A kind of contract for import-linter: some modules need only the standard library."""

import sys

from importlinter import Contract, ContractCheck, fields, output
from importlinter.application.contract_utils import AlertLevel, remove_ignored_imports


class StandardLibraryOnly(Contract):
    source_modules = fields.SetField(subfield=fields.StringField())  # wildcards are allowed
    allowed_packages = fields.SetField(subfield=fields.StringField())
    ignored_imports = fields.SetField(subfield=fields.ImportExpressionField())

    def check(self, graph, verbose):
        remove_ignored_imports(graph, self.ignored_imports, AlertLevel.ERROR)
        sources = {
            found for name in self.source_modules for found in graph.find_matching_modules(name)
        }
        reached = sources.union(*map(graph.find_upstream_modules, sources))
        allowed = {*sys.stdlib_module_names, *self.allowed_packages}
        outside = sorted(name for name in reached if name.partition(".")[0] not in allowed)
        chains = [graph.find_shortest_chain(source, name) for name in outside for source in sources]
        return ContractCheck(kept=bool(sources) and not outside, metadata={"chains": chains})

    def render_broken_contract(self, check):
        for chain in filter(None, check.metadata["chains"]):
            output.print_error(" -> ".join(chain))
