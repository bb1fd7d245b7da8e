"""torch's symbols as the user declared them, in an environment of ours."""

from contextlib import suppress
from typing import Any

from symshape.algebra.arithmetic import primitive_form, scale, shift
from symshape.algebra.nodes import Expr, Symbol
from symshape.algebra.printing import show
from symshape.assisting import sources, translation
from symshape.assisting.draft import Draft, NotAboutSizes
from symshape.assisting.importing import input_name
from symshape.assisting.translation import Translation
from symshape.bridge.internals import shape_envs, wording
from symshape.bridge.internals.export_calls import ExportCall
from symshape.bridge.internals.records import Variable
from symshape.errors import SymshapeError
from symshape.ledger.ledger import Ledger
from symshape.prover.knowledge.interval import Interval


class Mirror(Draft):
    """Our environment for one of torch's.

    Sizes declared with one `Dim` share its symbol, which torch arranges only after the trace.

    With `checked_only`, it leaves out what is declared but that an exported program never checks:
    a minimum of 1 or 2, and the form of a derived `Dim`.
    It keeps no reference to torch's environment, so that it can be stored under a weak one.
    """

    def __init__(self, call: ExportCall | None, *, checked_only: bool = False) -> None:
        super().__init__()
        self._call, self._checked_only = call, checked_only
        self.variables: dict[Any, Variable] = {}  # by torch's symbol, as are the images
        self.images: dict[Any, Expr] = {}
        self.dims: dict[str, Expr] = {}  # the root `Dim`s by name
        self._tracked: dict[str, shape_envs.Tracked] = {}

    def track(self, inputs: list[Any]) -> None:
        self._tracked |= shape_envs.tracked_sizes(inputs)

    def translate(self, shape_env: Any, expression: Any) -> Translation:
        return translation.of_expression(
            expression, self.ledger, lambda symbol: self.image(shape_env, symbol)
        )

    def image(self, shape_env: Any, symbol: Any) -> Expr:
        if symbol not in self.images:
            variable = shape_envs.variable(shape_env, symbol, self._tracked)
            if variable is not None and variable.source and variable.source not in self._tracked:
                self.track(shape_envs.tracked_inputs(shape_env))
                variable = shape_envs.variable(shape_env, symbol, self._tracked)
            if variable is None or variable.ragged is not None:
                raise NotAboutSizes
            if self._call is not None:
                variable = self._call.complete(variable)
            self.variables[symbol] = variable
            if variable.source and variable.source.isidentifier():
                # It may be the root of a derived `Dim`, whose bounds are kept with the inputs.
                self.declare_inputs(shape_env)
                if variable.source in self.dims:
                    variable = variable._replace(dim=variable.source)
            self.images[symbol] = self._declared(variable)
        return self.images[symbol]

    def declare_inputs(self, shape_env: Any) -> None:
        self.track(shape_envs.tracked_inputs(shape_env))
        for symbol in shape_envs.input_symbols(shape_env):
            if symbol not in self.variables:
                with suppress(NotAboutSizes):
                    self.image(shape_env, symbol)

    def fixed_by_example(self) -> dict[str, int | None]:
        """The dynamic sizes that torch took for constants, as `forward` would write them."""
        found = shape_envs.fixed_by_example(self._tracked)
        named = map(self._call.complete, found) if self._call else found
        sizes = {sources.spelling(size.source or size.name): size.hint for size in named}
        # So it goes with `n`, where only `4*n` is the size of an input.
        roots = {name: self.ledger.hints[show(root)] for name, root in self.dims.items()}
        lost = [name for name, root in self.dims.items() if root not in self.images.values()]
        return sizes | {name: roots[name] for name in lost if roots[name] in (0, 1)}

    def text(self, expression: Any) -> str:
        """One of torch's expressions, as torch has it but with our names."""
        return wording.python_text(
            expression, lambda part: show(self.images[part]) if part in self.images else None
        )

    def spelling(self, symbol: Any) -> str | None:
        """How the module's `forward` would write an input's size."""
        source = self.variables[symbol].source
        return source and sources.spelling(source)

    def _declared(self, variable: Variable) -> Expr:
        low, high = variable.bounds
        if self._checked_only and low is not None:
            low = low if low > 2 else 0 if ".size()" in (variable.source or "") else None
        form = _linear_form(variable.dim) if variable.dim and variable.hint is not None else None
        if form is not None and not (self._checked_only and form[1:] != (1, 0)):
            assert variable.hint is not None
            name, factor, offset = form
            hint, rest = divmod(variable.hint - offset, factor)
            if name not in self.dims and not rest:
                roots = Interval.between(low, high).preimage(factor, offset)
                self.dims[name] = self.declare(name, hint, roots.ends)
            # An example that breaks the declaration is for torch to report.
            if not rest and self.ledger.hint(self.dims[name]) == hint:
                return shift(scale(self.dims[name], factor), offset)
        return self.declare(input_name(variable), variable.hint, (low, high), variable.location)


def _linear_form(dim: str) -> tuple[str, int, int] | None:
    """The root, factor and offset in the name of a `Dim`, such as `2*n + 1`."""
    scratch = Ledger()

    def root(name: str) -> Expr:
        return scratch.declare(name, None, None, None)

    try:
        node = translation.of_code(dim, scratch, root).node
    except SymshapeError:
        return None
    if not (isinstance(node, Expr) and node.degree == 1):
        return None
    form, factor, offset = primitive_form(node)
    return (
        (form.atom.name, factor, offset) if isinstance(form.atom, Symbol) and factor > 0 else None
    )
