//! The paths that a new container mounts.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Proxy;
use super::create::items;
use crate::host::policy::api::field_mut;

impl Proxy {
    pub(super) fn translate_mounts(&self, config: &mut Value) {
        let translate = |value: Option<&mut Value>| {
            let Some(Value::String(text)) = value else { return };
            let (source, rest) = text.split_at(text.find(':').unwrap_or(text.len()));
            let moved =
                self.host_paths.iter().find_map(|(from, to)| Some((to, Path::new(source).strip_prefix(from).ok()?)));
            if let Some((to, below)) = moved {
                *text = format!("{}{rest}", to.components().chain(below.components()).collect::<PathBuf>().display());
            }
        };
        for bind in items(config, "Binds") {
            translate(Some(bind));
        }
        for mount in items(config, "Mounts") {
            translate(field_mut(mount, "Source"));
        }
    }
}
