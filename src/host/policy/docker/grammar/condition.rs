//! What a flag's value must be for it to change a command's verdict.

use crate::host::policy::Class;

/// A flag that makes a harmless command destructive.
#[derive(Debug)]
pub struct Trigger {
    pub condition: Condition,
    pub class: Class,
}

#[derive(Debug)]
pub struct Condition {
    /// The spellings of one flag.
    pub flags: &'static str,
    pub when: When,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum When {
    On,
    /// Like `On`, except that `COMPOSE_REMOVE_ORPHANS` gives the default.
    RemovesOrphans,
    NotEmpty,
    Zero,
    /// The value is this word, in any letter case.
    ValueIs(&'static str),
    /// Any of the flag's values is `service=0`.
    ScalesToZero,
    /// `--call` or its shorthand `--check` makes buildx answer a question about the build, and build nothing.
    OnlyAsks,
}

impl Condition {
    pub const fn makes(self, class: Class) -> Trigger {
        Trigger { condition: self, class }
    }

    /// Whether the condition holds after `flag` is given `value`. `held` says whether it held before.
    pub fn holds(&self, flag: &str, value: &str, held: bool) -> bool {
        match self.when {
            When::On | When::RemovesOrphans => is_true(value),
            When::NotEmpty => !value.is_empty(),
            When::Zero => is_zero(value),
            When::ValueIs(wanted) => value.eq_ignore_ascii_case(wanted),
            When::ScalesToZero => held || is_zero_scale(value),
            // `--check=false` leaves the method as it was.
            When::OnlyAsks if flag == "--check" => held || is_true(value),
            When::OnlyAsks => is_question(value),
        }
    }
}

/// An invalid value may count as true, because the tool rejects that value and does nothing.
fn is_true(value: &str) -> bool {
    !matches!(value, "0" | "f" | "F" | "false" | "FALSE" | "False")
}

/// Whether the number is zero, in any base that Go reads.
fn is_zero(number: &str) -> bool {
    let digits =
        ["0x", "0X", "0o", "0O", "0b", "0B"].iter().find_map(|base| number.strip_prefix(base)).unwrap_or(number);
    !digits.is_empty() && digits.bytes().all(|digit| matches!(digit, b'0' | b'_'))
}

pub fn is_zero_scale(word: &str) -> bool {
    word.split_once('=').is_some_and(|(_, count)| count.parse::<i64>() == Ok(0))
}

/// Whether `--call` names a method that builds nothing. The method may stand among options, as in `check,format=json`.
fn is_question(call: &str) -> bool {
    let method = call.split(',').rfind(|field| !field.contains('='));
    matches!(method, Some("check" | "lint" | "outline" | "targets" | "subrequests.describe"))
}
