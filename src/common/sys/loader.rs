//! What the system's loader has mapped into this process: the program's own file, and its shared objects.

use std::path::PathBuf;

/// The smallest page of any system.
pub const HEAD_SIZE: usize = 4096;

/// The first bytes of this program's file, which hold its headers. Reading them takes no system call.
pub fn program_head() -> &'static [u8; HEAD_SIZE] {
    unsafe extern "C" {
        #[cfg_attr(target_os = "linux", link_name = "__ehdr_start")]
        #[cfg_attr(target_os = "macos", link_name = "_mh_execute_header")]
        static HEAD: [u8; HEAD_SIZE];
    }
    // SAFETY: the linker puts this symbol at the start of the file, and that whole page stays mapped, read-only.
    unsafe { &HEAD }
}

pub struct SharedObject {
    /// The path under which the loader found the object. A copy must keep this file name, or the loader misses it.
    pub path: PathBuf,
    pub is_loader: bool,
}

/// The shared objects that this process was linked with. A static build has none.
#[cfg(linux)]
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

#[cfg(not(linux))]
pub fn shared_objects() -> Vec<SharedObject> {
    Vec::new()
}
