"""Tests the search for circles on small crates. Run with `python3 -m unittest discover .ci`."""

import tempfile
import unittest
from pathlib import Path

from circles import circles

SIBLINGS = "mod a; mod b; mod c;"
A_USES_B = "use crate::m::b::B; pub struct A;"
# Each case has the source of m/mod.rs, m/a.rs, m/b.rs and m/c.rs.
FORBIDDEN = {
    "crate": (SIBLINGS, A_USES_B, "use crate::m::a::A; pub struct B;", ""),
    "a nested group": (SIBLINGS, A_USES_B, "use super::{c::C, a::{A as Other}}; pub struct B;", "pub struct C;"),
    "an inline path": (SIBLINGS, A_USES_B, "pub struct B(self::super::a::A);", ""),
    "a module's alias": (SIBLINGS, A_USES_B, "use super::a::{self as first}; pub struct B(first::A);", ""),
    "a re-export": (SIBLINGS + "pub use a::A;", A_USES_B, "use super::A; pub struct B;", ""),
    "a re-export by a glob": (SIBLINGS + "pub use self::a::*;", A_USES_B, "use super::A; pub struct B;", ""),
    "a glob of the parent": (SIBLINGS + "use a::A;", A_USES_B, "use super::*; pub struct B(A);", ""),
    "a function named as its module": (SIBLINGS + "pub use a::a;", "use super::b::B; pub const fn a() {}", "use super::a; pub struct B;", ""),
    "an inline module": (SIBLINGS, A_USES_B, "pub struct B; mod inner { use super::super::a::A; }", ""),
    "an exported macro": (SIBLINGS, A_USES_B + "#[macro_export] macro_rules! say { () => {} }", "pub struct B; fn f() { crate::say!(); }", ""),
    "code after a test": (SIBLINGS, A_USES_B, "#[cfg(test)] mod tests { const C: char = '}'; } use super::a::A; pub struct B;", ""),
    "three files": (SIBLINGS, A_USES_B, "use super::c::C; pub struct B;", "use super::a::A; pub struct C;"),
}
ALLOWED = {
    "one way": (SIBLINGS, A_USES_B, "pub struct B;", ""),
    "a module and its children": (SIBLINGS + "pub struct M(a::A);", A_USES_B, "pub struct B(super::M);", ""),
    "a test module": (SIBLINGS, A_USES_B, "pub struct B; #[cfg(test)] mod tests { use crate::m::a::A; }", ""),
    "a file of tests": ("mod a; mod b; #[cfg(test)] mod c;", A_USES_B, "use super::c::C; pub struct B;", "use super::a::A; pub struct C;"),
    "comments and strings": (SIBLINGS, A_USES_B, '// super::a::A\npub struct B; const S: &str = r#"" super::a::A"#;', ""),
}


def circles_in(sources: tuple[str, str, str, str]) -> list[str]:
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory)
        (source / "lib.rs").write_text("mod m;")
        (source / "m").mkdir()
        for name, text in zip(("mod", "a", "b", "c"), sources):
            (source / "m" / f"{name}.rs").write_text(text)
        return circles(source / "lib.rs")


class Circles(unittest.TestCase):
    def test_a_circle_is_found_once_however_it_is_written(self) -> None:
        for name, sources in FORBIDDEN.items():
            with self.subTest(name):
                self.assertEqual(len(circles_in(sources)), 1)

    def test_a_circle_names_its_files_and_what_each_takes(self) -> None:
        self.assertEqual(circles_in(FORBIDDEN["three files"]), ["m/a -> m/b (B) -> m/c (C) -> m/a (A)"])

    def test_nothing_else_is_reported(self) -> None:
        for name, sources in ALLOWED.items():
            with self.subTest(name):
                self.assertEqual(circles_in(sources), [])
