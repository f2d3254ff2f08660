use std::path::PathBuf;

use super::FILE_NAME;
use super::implied::ImpliedMount;
use crate::common::model::report::Diagnostic;
use crate::host::state::StateError;

/// Why a workspace's settings may not be acted on.
#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("{} is not trusted", .0.display())]
    Untrusted(PathBuf),
    #[error("{} or a file it names has changed, and is not trusted", .0.display())]
    Changed(PathBuf),
    #[error("the trust record {} is damaged", record.display())]
    Damaged { record: PathBuf, file: PathBuf },
    #[error("mounting {}, {}, is not trusted", mount.path.display(), mount.cause.describe())]
    UntrustedMount { mount: ImpliedMount, root: PathBuf },
    #[error("the image's metadata has changed, and asks for what is not trusted: {access}")]
    UntrustedImage { access: String, root: PathBuf },
    #[error("{} was trusted with release 0.1, which did not show what commands now get through {what}", file.display())]
    CoversTooLittle { file: PathBuf, what: &'static str },
    #[error("the workspace {} was deleted, but not ended", .0.display())]
    DirectoryGone(PathBuf),
    #[error("{} no longer asks for {version}, which is the version that the image was chosen for", file.display())]
    OtherVersion { file: PathBuf, version: String, root: PathBuf },
    #[error(transparent)]
    State(#[from] StateError),
    #[error("{} cannot be a workspace", .0.display())]
    BadRoot(PathBuf),
}

impl Diagnostic for TrustError {
    fn hint(&self) -> Option<String> {
        Some(match self {
            Self::Untrusted(_) | Self::Changed(_) | Self::CoversTooLittle { .. } => {
                "read it, then run `dual trust` there".into()
            }
            Self::Damaged { file, .. } => format!("read {}, then run `dual trust` there", file.display()),
            Self::UntrustedMount { root, .. } | Self::UntrustedImage { root, .. } => {
                format!("if the container may have it, run `dual trust` in {}", root.display())
            }
            Self::DirectoryGone(_) => "`cd` elsewhere, or run `dual down` here to end it".into(),
            Self::OtherVersion { root, .. } => format!(
                "put the new version in `image` or `root_setup` and under [version_files] in {}, then run `dual trust`",
                root.join(FILE_NAME).display()
            ),
            Self::State(error) => return error.hint(),
            Self::BadRoot(_) => "work in a directory below /, with a name in UTF-8".into(),
        })
    }
}
