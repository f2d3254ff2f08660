//! A command's variables, read and changed in the form in which they arrived. Parsing them would cost every command two
//! allocations for each variable.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Each element is `NAME=value`.
pub struct Variables<'a>(pub &'a mut Vec<Vec<u8>>);

impl Variables<'_> {
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.find(name, |known| known == name.as_bytes()).map(|index| self.value(index, name))
    }

    pub fn get_in_any_case(&self, name: &str) -> Option<&OsStr> {
        self.find(name, |known| known.eq_ignore_ascii_case(name.as_bytes())).map(|index| self.value(index, name))
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        let entry = [name.as_bytes(), b"=", value.as_ref().as_bytes()].concat();
        match self.find(name, |known| known == name.as_bytes()) {
            Some(index) => self.0[index] = entry,
            None => self.0.push(entry),
        }
    }

    pub fn search_path(&self) -> Vec<PathBuf> {
        std::env::split_paths(self.get("PATH").unwrap_or_default()).collect()
    }

    fn find(&self, name: &str, is_it: impl Fn(&[u8]) -> bool) -> Option<usize> {
        self.0
            .iter()
            .position(|entry| entry.len() > name.len() && entry[name.len()] == b'=' && is_it(&entry[..name.len()]))
    }

    fn value(&self, index: usize, name: &str) -> &OsStr {
        OsStr::from_bytes(&self.0[index][name.len() + 1..])
    }
}
