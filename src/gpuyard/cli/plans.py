"""Read the flags that choose wheels, and plan the tests of a build or of its wheels."""

from contextlib import AbstractContextManager

from gpuyard.builder.request import BuildRequest
from gpuyard.errors import ConfigError
from gpuyard.extras import require_extra
from gpuyard.flags import Arguments
from gpuyard.shipping.matrix import Choice
from gpuyard.testing.planning import Planned, prepare


def wheel_choice(args: Arguments) -> Choice:
    pythons, torches = (
        [each for value in values for each in value.split(",")]
        for values in (args.python, args.torch)
    )
    return Choice(pythons, torches, sdist=bool(args.get("sdist")))


def prepare_tests(
    args: Arguments, request: BuildRequest, *, elsewhere: bool, for_bundle: bool
) -> AbstractContextManager[list[Planned]]:
    sanitize = bool(args.get("sanitize"))
    if not args.wheel:
        if args.python or args.torch:
            raise ConfigError("--python and --torch choose among wheels", "add --wheel")
        return prepare(request, sanitize=sanitize, elsewhere=elsewhere)
    require_extra("ship", "--wheel")
    from gpuyard.shipping.wheel_tests import prepare_wheels  # it imports that extra

    return prepare_wheels(
        request, wheel_choice(args), sanitize=sanitize, elsewhere=elsewhere, for_bundle=for_bundle
    )
