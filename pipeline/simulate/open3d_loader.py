"""Open3D, which only the simulated room needs."""

from types import ModuleType

from ..core.errors import InputError


def load_open3d() -> ModuleType:
    try:
        import open3d
    except ImportError as error:
        libraries = "libusb-1.0-0 libgl1 libegl1 libx11-6 libgomp1"
        raise InputError(f"Open3D does not load ({error}). On Debian: sudo apt-get install {libraries}") from None
    open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)
    module: ModuleType = open3d
    return module
