//! The shared objects that this process was linked with.

use std::path::PathBuf;

pub struct SharedObject {
    /// As the loader found it, so the file name is the one it will ask for again.
    pub path: PathBuf,
    pub is_loader: bool,
}

/// Empty for a static build.
#[cfg(target_os = "linux")]
pub fn shared_objects() -> Vec<SharedObject> {
    use std::ffi::{CStr, OsStr, c_int, c_void};
    use std::os::unix::ffi::OsStrExt;

    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: libc passes a valid entry, and `found` is the vector below.
        let (info, found) = unsafe { (&*info, &mut *found.cast::<Vec<SharedObject>>()) };
        // SAFETY: getauxval takes no pointers.
        let (loader, headers) = unsafe { (libc::getauxval(libc::AT_BASE), libc::getauxval(libc::AT_PHDR)) };
        let is_program = info.dlpi_phdr as usize == headers as usize;
        if loader != 0 && !is_program && !info.dlpi_name.is_null() {
            // SAFETY: a name that is not null is a C string.
            let name = unsafe { CStr::from_ptr(info.dlpi_name) }.to_bytes();
            // The vDSO has a name but no file.
            if name.contains(&b'/') {
                let is_loader = info.dlpi_addr as usize == loader as usize;
                found.push(SharedObject { path: OsStr::from_bytes(name).into(), is_loader });
            }
        }
        0
    }

    let mut found: Vec<SharedObject> = Vec::new();
    // SAFETY: `visit` is called only during this call, while `found` lives.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}

#[cfg(not(target_os = "linux"))]
pub fn shared_objects() -> Vec<SharedObject> {
    Vec::new()
}
