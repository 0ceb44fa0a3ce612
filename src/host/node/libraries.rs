//! Compares the driver's user-space libraries with the loaded kernel module.

use super::{Node, Platform};
use crate::host::software::{Library, Software};
use crate::stack::Version;

impl Node {
    /// The driver's own libraries that would load and whose release differs from the loaded module's.
    pub fn mismatched<'a>(&'a self, software: &'a Software) -> impl Iterator<Item = (&'a Library, &'a Version)> {
        let loaded = self.driver.as_ref().filter(|_| self.os.platform == Platform::Linux);
        driver_libraries(software).filter(move |(_, version)| loaded.is_some_and(|loaded| loaded != *version))
    }
}

/// libcuda and NVML as they would load, with their releases. Stubs and compat copies are not the driver's own.
pub fn driver_libraries(software: &Software) -> impl Iterator<Item = (&Library, &Version)> {
    let libraries = ["libcuda.so.1", "libnvidia-ml.so.1"].into_iter().filter_map(|name| software.libraries.get(name));
    let own = libraries.filter(|library| !library.stub && !library.compat);
    // A file named libcuda.so.1.1 does not show its release.
    own.filter_map(|library| Some((library, library.version.as_ref().filter(|version| version.major() > 1)?)))
}
