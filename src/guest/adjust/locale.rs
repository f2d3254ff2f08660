//! Provides the caller's locale, which few images have. Without it perl and bash warn, and text is taken for ASCII.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::{FileExt, symlink};
use std::path::Path;

use super::Cache;
use crate::common::proto::calls::{PARENT, PREFIX};
use crate::guest::adjust::variables::Variables;

const LOCALES: &str = "/usr/lib/locale";
const ARCHIVE: &str = "/usr/lib/locale/locale-archive";

/// Where possible, the image's `C.utf8` is linked under the name that the caller uses. The variable then keeps its
/// value, from which Node and Java take the language. Otherwise the variable is set to the nearest locale.
pub fn provide(names: &[String], variables: &mut Variables<'_>, cache: &mut Cache) {
    let aliases = Path::new(PARENT).join(format!("{PREFIX}locales-{}", rustix::process::geteuid().as_raw()));
    for name in names {
        let Some(locale) = variables.get(name).and_then(OsStr::to_str).map(String::from) else { continue };
        if nearest(&locale) == locale || cache.holds("locale", &locale, || is_installed(&locale)) {
            continue;
        }
        let may_alias = nearest(&locale) != "C" && variables.get("LOCPATH").is_none_or(|path| path == aliases);
        if may_alias && cache.holds("alias", &locale, || alias(&aliases, &locale)) {
            variables.set("LOCPATH", &aliases);
        } else {
            variables.set(name, nearest(&locale));
        }
    }
}

fn nearest(locale: &str) -> &'static str {
    let codeset = locale.split('@').next().and_then(|name| name.split_once('.')).map(|(_, codeset)| normalize(codeset));
    match codeset.as_deref() {
        None if locale == "POSIX" => "POSIX",
        None if locale == "C" => "C",
        None | Some("utf8") => "C.UTF-8",
        Some(_) => "C",
    }
}

/// Spells a codeset as glibc does in its file names.
fn normalize(codeset: &str) -> String {
    codeset.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_ascii_lowercase()
}

fn is_installed(locale: &str) -> bool {
    let (name, modifier) = locale.split_at(locale.find('@').unwrap_or(locale.len()));
    let normal =
        name.split_once('.').map_or(locale.into(), |(name, set)| format!("{name}.{}{modifier}", normalize(set)));
    let is_musl = || ["x86_64", "aarch64"].iter().any(|cpu| Path::new(&format!("/lib/ld-musl-{cpu}.so.1")).exists());
    if !Path::new(LOCALES).exists() {
        // musl accepts any locale's name.
        return is_musl();
    }
    [locale, &normal].iter().any(|name| Path::new(LOCALES).join(name).exists()) || is_in_archive(&normal)
}

/// The sixth and seventh words of the archive's header are the offset and the size of its table of names.
fn is_in_archive(name: &str) -> bool {
    let names = || {
        let (file, mut header) = (File::open(ARCHIVE).ok()?, [0; 28]);
        file.read_exact_at(&mut header, 0).ok()?;
        let word = |index: usize| u32::from_ne_bytes(header.as_chunks().0[index]);
        let mut names = vec![0; word(6).min(1 << 20) as usize];
        file.read_exact_at(&mut names, word(5).into()).ok().map(|()| names)
    };
    names().is_some_and(|names| names.split(|&byte| byte == 0).any(|known| known == name.as_bytes()))
}

/// Links the neutral locale under this name, and returns whether that worked. It is not done if the image has a locale
/// archive, because glibc ignores the archive once LOCPATH is set.
fn alias(aliases: &Path, locale: &str) -> bool {
    let mut neutral = ["C.utf8", "C.UTF-8"].into_iter().map(|name| Path::new(LOCALES).join(name));
    let is_possible = !locale.contains('/') && !Path::new(ARCHIVE).exists();
    let Some(neutral) = neutral.find(|directory| is_possible && directory.exists()) else { return false };
    let _ = super::make_directory(aliases).and_then(|()| symlink(neutral, aliases.join(locale)));
    aliases.join(locale).join("LC_CTYPE").exists()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_nearest_locale_keeps_utf_8() {
        for (locale, expected) in [
            ("en_US.UTF-8", "C.UTF-8"),
            ("de_DE.utf8@euro", "C.UTF-8"),
            // macOS's Terminal sets LC_CTYPE so.
            ("UTF-8", "C.UTF-8"),
            ("de_DE.ISO8859-1", "C"),
            ("C", "C"),
            ("POSIX", "POSIX"),
        ] {
            assert_eq!(super::nearest(locale), expected);
        }
    }
}
