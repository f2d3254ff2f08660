//! The settings that were last in force in a workspace, for when its files are changed or gone.

use super::files::Texts;
use crate::common::model::settings::Settings;
use crate::host::state::Home;
use crate::host::state::identity::Identity;
use crate::host::state::trust::Records;

/// Those of the text that was last in force, else of the one that was last accepted.
pub fn last_settings(home: &Home, identity: &Identity) -> Settings {
    let text = identity.last_trusted.clone().or_else(|| Records::of(home, &identity.root).ok()?.latest());
    Texts::stored(&identity.root, &text.unwrap_or_default()).parse().settings
}
