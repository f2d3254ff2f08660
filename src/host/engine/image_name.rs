//! The engine's spelling of an image's name.

/// The name with its tag, and without the default registry.
pub fn with_tag(image: &str) -> String {
    let image = image.trim_start_matches("docker.io/").trim_start_matches("library/");
    if image.rsplit('/').next().is_some_and(|last| last.contains(':')) {
        image.into()
    } else {
        format!("{image}:latest")
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_image_has_one_spelling() {
        for (image, tagged) in [
            ("app", "app:latest"),
            ("docker.io/library/app:1", "app:1"),
            ("localhost:5000/app", "localhost:5000/app:latest"),
        ] {
            assert_eq!(super::with_tag(image), tagged);
        }
    }
}
