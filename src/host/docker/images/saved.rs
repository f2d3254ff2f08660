//! The tags that a load of an archive from `docker save` would set. This blocks.

use std::fs::File;
use std::io::{self, BufReader, Read};

use serde_json::Value;

use super::context::decompressed;
use crate::host::compose::strings;

const MAX_LIST: u64 = 16 << 20;

pub fn tags(file: &mut File) -> io::Result<Vec<String>> {
    let (mut manifest, mut index) = (Value::Null, Value::Null);
    for entry in tar::Archive::new(decompressed(file)?).entries()? {
        let entry = entry?;
        let list = match entry.path()?.to_string_lossy().trim_start_matches("./") {
            "manifest.json" => &mut manifest,
            "index.json" => &mut index,
            _ => continue,
        };
        *list = serde_json::from_reader(BufReader::new(entry.take(MAX_LIST)))?;
    }
    Ok(tags_in(&manifest, &index))
}

/// Docker's format has a manifest, and OCI's has an index. A current Docker writes both.
fn tags_in(manifest: &Value, index: &Value) -> Vec<String> {
    if let Some(images) = manifest.as_array() {
        return images.iter().flat_map(|image| strings(&image["RepoTags"])).map(String::from).collect();
    }
    let name = |image: &Value| {
        let [full, reference] = ["io.containerd.image.name", "org.opencontainers.image.ref.name"]
            .map(|annotation| image["annotations"][annotation].as_str());
        // The second may be a tag without its repository.
        full.or(reference.filter(|name| name.contains([':', '/']))).map(String::from)
    };
    index["manifests"].as_array().into_iter().flatten().filter_map(name).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_tags_are_found_in_both_formats() {
        let index = |annotations: Value| json!({ "manifests": [{ "annotations": annotations }] });
        let (full, reference) = ("io.containerd.image.name", "org.opencontainers.image.ref.name");
        for (manifest, index, expected) in [
            (json!([{ "RepoTags": ["a:1", "b:1"] }, { "RepoTags": null }]), index(json!({ full: "a:1" })), "a:1 b:1"),
            (Value::Null, index(json!({ full: "docker.io/library/a:1", reference: "1" })), "docker.io/library/a:1"),
            (Value::Null, index(json!({ reference: "localhost/a:1" })), "localhost/a:1"),
            (Value::Null, index(json!({ reference: "1" })), ""),
        ] {
            assert_eq!(tags_in(&manifest, &index).join(" "), expected);
        }
    }
}
