//! Remembers each settings file that dual installed the hook in, so that uninstalling can undo the edit.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::common::model::report::{Context, Result};
use crate::host::state::{Home, files, sha256};

#[derive(Serialize, Deserialize)]
pub struct InstallRecord {
    /// The settings file, with links resolved. It is not a `PathBuf`, because serde accepts only UTF-8 in one.
    file: OsString,
    /// The text before dual's edits; `None` if dual made the file.
    pub before: Option<String>,
    /// The hash of the text after dual's edits.
    after: String,
    /// How many of the directories above the file dual made.
    pub new_directories: usize,
}

impl InstallRecord {
    /// Records an edit that is about to be made. Consecutive edits by dual share one record, and are undone together.
    pub fn save(home: &Home, file: &Path, before: Option<&str>, after: &str) -> Result<()> {
        let file = resolve(file);
        let earlier = Self::load(&place(home, &file)).ok();
        let record = match earlier.filter(|earlier| before.is_some_and(|text| earlier.is_last_edit_of(text))) {
            Some(earlier) => Self { after: sha256(after), ..earlier },
            None => Self {
                new_directories: file.ancestors().skip(1).take_while(|directory| !directory.exists()).count(),
                file: file.clone().into(),
                before: before.map(String::from),
                after: sha256(after),
            },
        };
        Ok(files::write_json(&place(home, &file), &record)?)
    }

    /// Each record's own path, and its contents.
    pub fn all(home: &Home) -> Vec<(PathBuf, Result<Self>)> {
        files::entries(&home.agent_hooks()).into_iter().map(|path| (path.clone(), Self::load(&path))).collect()
    }

    pub fn file(&self) -> &Path {
        Path::new(&self.file)
    }

    /// Whether this text is what dual left in the file.
    pub fn is_last_edit_of(&self, text: &str) -> bool {
        self.after == sha256(text)
    }

    pub fn delete(&self, home: &Home) -> Result<()> {
        files::remove(&place(home, self.file()))?;
        // This fails, as it should, while the directory has other records.
        let _ = std::fs::remove_dir(home.agent_hooks());
        Ok(())
    }

    fn load(path: &Path) -> Result<Self> {
        let doing = format!("read {}, which names a settings file that has the hook", path.display());
        serde_json::from_slice(&std::fs::read(path).context(&doing)?).context(&doing)
    }
}

fn place(home: &Home, file: &Path) -> PathBuf {
    home.agent_hooks().join(format!("{}.json", sha256(file.as_os_str().as_bytes())))
}

/// Resolves the links in as much of an absolute path as exists.
pub fn resolve(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolve(parent).join(name),
        _ => path.into(),
    })
}
