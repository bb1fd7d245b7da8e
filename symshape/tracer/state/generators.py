"""Notices whether a program seeds a random generator, and undoes that."""

import torch

from symshape.bridge.internals import tracing as internals

SEEDING = (
    "cannot trace a program that seeds or creates a random generator: the graph would not repeat "
    "that. Use torch.manual_seed(number), or seed it before the call and pass it as an argument"
)


class Generators:
    """The random generators that a run can reach.

    A graph draws from the very generators that the program used, and cannot seed those.
    """

    def __init__(self) -> None:
        self._watched: dict[int, tuple[torch.Generator, torch.Tensor, torch.Tensor]] = {}
        self._default = (torch.initial_seed(), torch.get_rng_state())

    def watch(self, generator: torch.Generator) -> None:
        if generator is torch.default_generator or id(generator) in self._watched:
            return
        with internals.without_dispatch_modes(), internals.without_torch_function():
            state = generator.get_state()
            # After one draw, even seeding it to the state that it had is a visible change.
            torch.rand(1, generator=generator, device=generator.device)
            self._watched[id(generator)] = (generator, state, generator.get_state())

    def restore(self) -> bool:
        """Undo any seeding, and tell whether there was any."""
        seeded = torch.initial_seed() != self._default[0]
        if seeded:
            torch.set_rng_state(self._default[1])
        for generator, state, marked in self._watched.values():
            seeded |= not torch.equal(generator.get_state(), marked)
            generator.set_state(state)
        return seeded

    def is_lasting(self, generator: torch.Generator) -> bool:
        lasting = [torch.default_generator, *[entry[0] for entry in self._watched.values()]]
        return any(internals.same_generator(generator, other) for other in lasting)
