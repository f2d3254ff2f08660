//! Versions and ranges, as npm, Python, Ruby, Go and Cargo write them.
//!
//! The crates for npm's and Python's ranges each read one dialect. `dual init` needs five, and needs a range's bounds
//! to pick an image's tag, so one reader turns them all into intervals.

use std::fmt;

use super::tree::regex;

/// One to three numbers. A version with fewer than three stands for a whole release line, as `22` does for 22.x.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Version(Vec<u32>);

/// The major, minor and patch numbers of one release.
type Release = [u32; 3];

/// A set of intervals. Each includes its first release and excludes its second.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Range(Vec<(Release, Release)>);

/// The dialects of ranges differ in what `>` means before a version with fewer than three numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// `>20` excludes all of 20.x.
    Npm,
    /// `>3.11` excludes only 3.11.0, as in Python and Ruby.
    ZeroPadded,
}

impl Version {
    /// The first version in a text, such as `go version go1.22.3 linux/amd64`.
    pub fn find(text: &str) -> Option<Self> {
        let numbers = regex(r"\d+(\.\d+){0,2}").find(text)?.as_str().split('.');
        numbers.map(|number| number.parse::<u16>().ok().map(u32::from)).collect::<Option<_>>().map(Self)
    }

    pub fn is_whole(&self) -> bool {
        self.0.len() == 3
    }

    pub fn start(&self) -> Release {
        std::array::from_fn(|index| self.0.get(index).copied().unwrap_or(0))
    }

    /// The first release that differs from this version in its first `numbers` numbers.
    pub fn end(&self, numbers: usize) -> Release {
        let mut line = self.0[..numbers.clamp(1, self.0.len())].to_vec();
        *line.last_mut().expect("a version has at least one number") += 1;
        Self(line).start()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.iter().map(u32::to_string).collect::<Vec<String>>().join("."))
    }
}

impl Range {
    pub fn parse(text: &str, dialect: Dialect) -> Option<Self> {
        let comparison = regex(r"(\^|~>|~=|~|>=|<=|>|<|!=|-\s)?\s*v?(\d+(?:\.\d+){0,2})[\w.*]*");
        let alternative = |text: &str| {
            let (mut start, mut end, mut is_bounded) = ([0; 3], [u32::MAX; 3], false);
            for found in comparison.captures_iter(text) {
                let version = Version::find(&found[2])?;
                let (from, to) = match found.get(1).map_or("", |operator| operator.as_str().trim()) {
                    "!=" => continue,
                    ">=" => (version.start(), end),
                    ">" if dialect == Dialect::Npm => (version.end(3), end),
                    ">" => (Version(version.start().into()).end(3), end),
                    "" if text.contains(" - ") => (version.start(), end),
                    "<" => (start, version.start()),
                    "<=" | "-" => (start, version.end(3)),
                    "^" => (version.start(), version.end(1)),
                    "~" => (version.start(), version.end(2)),
                    "~>" | "~=" => (version.start(), version.end(version.0.len() - 1)),
                    _ => (version.start(), version.end(3)),
                };
                (start, end, is_bounded) = (start.max(from), end.min(to), true);
            }
            (is_bounded && start < end).then_some((start, end))
        };
        let alternatives: Vec<_> = text.split("||").take(32).filter_map(alternative).collect();
        (!alternatives.is_empty()).then_some(Self(alternatives))
    }

    /// Whether the range includes the version, or any release of that release line.
    pub fn admits(&self, version: &Version) -> bool {
        self.0.iter().any(|&(start, end)| start < version.end(3) && version.start() < end)
    }

    /// The highest release line in the range, if the range has an upper bound and no lower bound.
    pub fn highest_if_open_below(&self, numbers: usize) -> Option<Version> {
        let &(_, end) = self.0.iter().find(|&&(start, end)| start == [0; 3] && end != [u32::MAX; 3])?;
        let mut line = end[..=end.iter().rposition(|&number| number != 0)?].to_vec();
        *line.last_mut()? -= 1;
        line.truncate(numbers);
        Some(Version(line))
    }

    /// The lowest release line in the range, cut to `numbers` numbers. A range of one release gives that release.
    pub fn lowest(&self, numbers: usize) -> Version {
        let &(start, end) = self.0.iter().min().expect("a range has at least one interval");
        let is_exact = end == Version(start.into()).end(3);
        Version(start[..if is_exact { 3 } else { numbers }].into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_read_in_every_dialect() {
        for (range, lowest, inside, outside) in [
            (">=20.9 <23", "20.9", "22.1.0", "20.8.9"),
            ("22.x", "22.0", "22.14.0", "23"),
            ("^18.18 || >= 20", "18.18", "24.0.0", "19"),
            ("18 - 20", "18.0", "20.9.0", "21"),
            ("v20.11.0", "20.11.0", "20", "20.11.1"),
            ("~20.11", "20.11", "20.11.5", "20.12.0"),
            ("<4, >=3.11.2", "3.11", "3.11", "3.11.1"),
            (">=3.8,!=3.9.0,<=3.11", "3.8", "3.11.9", "3.12"),
            ("~=3.10", "3.10", "3.13.0", "4"),
            ("==3.12.*", "3.12", "3.12.7", "3.13"),
            ("~> 3.2.1", "3.2", "3.2.9", "3.3.0"),
        ] {
            let parsed = Range::parse(range, Dialect::Npm).unwrap();
            assert_eq!(parsed.lowest(2).to_string(), lowest, "{range}");
            assert!(parsed.admits(&Version::find(inside).unwrap()), "{range}");
            assert!(!parsed.admits(&Version::find(outside).unwrap()), "{range}");
        }
        for nothing in ["*", "", "latest", ">=20 <18", "99999999999999999999"] {
            assert_eq!(Range::parse(nothing, Dialect::Npm), None, "{nothing}");
        }
    }

    #[test]
    fn greater_than_excludes_its_bound() {
        for (range, dialect, outside, inside) in [
            (">20", Dialect::Npm, "20.19.0", "21.0.0"),
            (">20.9", Dialect::Npm, "20.9.5", "20.10.0"),
            ("> 20.9.0", Dialect::Npm, "20.9.0", "20.9.1"),
            (">3.11", Dialect::ZeroPadded, "3.11.0", "3.11.1"),
            ("> 3.2.2", Dialect::ZeroPadded, "3.2.2", "3.2.3"),
        ] {
            let parsed = Range::parse(range, dialect).unwrap();
            assert!(!parsed.admits(&Version::find(outside).unwrap()), "{range}");
            assert!(parsed.admits(&Version::find(inside).unwrap()), "{range}");
        }
    }
}
