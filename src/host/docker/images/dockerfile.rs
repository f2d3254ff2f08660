//! Finds the images that a Dockerfile builds on, and puts other names in their place. No I/O happens here.

use std::collections::BTreeMap;
use std::ops::Range;

use parse_dockerfile::{Dockerfile, Flag, Instruction, Stage};
use regex_lite::Regex;

use crate::host::compose::interpolation;

pub type Arguments = BTreeMap<String, String>;

/// The builder sets these for each platform.
const OF_PLATFORM: [&str; 5] = ["PLATFORM", "OS", "OSVERSION", "ARCH", "VARIANT"];

/// An image in a `FROM`, a `COPY --from` or a `RUN --mount`.
#[derive(Debug, PartialEq, Eq)]
pub struct Base {
    /// It has a `*` for each part that only the builder can fill in.
    pub name: String,
    /// A stage starts from it.
    pub is_in_from: bool,
    /// A stage has the same name, as in `FROM base AS base`.
    pub is_also_stage: bool,
    /// Where it is in the text, and what must stand before and after another name there.
    place: Range<usize>,
    around: [String; 2],
}

pub fn bases(text: &str, given: &Arguments) -> Result<Vec<Base>, parse_dockerfile::Error> {
    let file = parse_dockerfile::parse(text)?;
    let of_platform = ["BUILD", "TARGET"].into_iter().flat_map(|start| OF_PLATFORM.map(|end| format!("{start}{end}")));
    let mut arguments: Arguments =
        of_platform.map(|name| (name.clone(), given.get(&name).cloned().unwrap_or("*".into()))).collect();
    for word in file.global_args().flat_map(|arg| shlex::split(&arg.arguments.value).unwrap_or_default()) {
        let (name, default) = word.split_once('=').map_or((&*word, None), |(name, default)| (name, Some(default)));
        if let Some(value) = given.get(name).cloned().or(default.map(|default| expand(default, &arguments))) {
            arguments.insert(name.into(), value);
        }
    }
    let stages = stage_names(&file);
    let mut bases = Vec::new();
    for (index, stage) in file.stages().enumerate() {
        let name = expand(&stage.from.image.value, &arguments).replace(['"', '\''], "");
        if !stages[..index].contains(&name.to_lowercase()) && name != "scratch" {
            let is_also_stage = stages.contains(&name.trim_end_matches(":latest").into());
            let place = stage.from.image.span.clone();
            bases.push(Base { name, is_in_from: true, is_also_stage, place, around: Default::default() });
        }
        for mut base in stage.instructions.iter().flat_map(in_instruction) {
            if !is_stage(&base.name, &stages) {
                base.is_also_stage = stages.contains(&base.name.trim_end_matches(":latest").into());
                bases.push(base);
            }
        }
    }
    Ok(bases)
}

/// The images that `ONBUILD` instructions name: the Dockerfile's own, and the `triggers` of the images that it builds on.
pub fn in_triggers(text: &str, triggers: &[String]) -> Vec<String> {
    let Ok(file) = parse_dockerfile::parse(text) else { return Vec::new() };
    let mut found = Vec::new();
    for instruction in &file.instructions {
        if let Instruction::Onbuild(onbuild) = instruction {
            found.extend(in_instruction(&onbuild.instruction));
        }
    }
    for trigger in triggers {
        if let Ok(parsed) = parse_dockerfile::parse(&format!("FROM scratch\n{trigger}")) {
            found.extend(parsed.instructions.iter().flat_map(in_instruction));
        }
    }
    let stages = stage_names(&file);
    found.into_iter().map(|base| base.name).filter(|name| !is_stage(name, &stages)).collect()
}

/// A stage that has no name gets an empty one.
fn stage_names(file: &Dockerfile<'_>) -> Vec<String> {
    let name = |stage: Stage<'_, '_>| Some(stage.from.as_.as_ref()?.1.value.to_lowercase());
    file.stages().map(|stage| name(stage).unwrap_or_default()).collect()
}

fn is_stage(name: &str, stages: &[String]) -> bool {
    stages.contains(&name.to_lowercase()) || name.parse::<usize>().is_ok()
}

fn in_instruction(instruction: &Instruction<'_>) -> Vec<Base> {
    let flags = match instruction {
        Instruction::Copy(copy) => &copy.options[..],
        Instruction::Run(run) => &run.options[..],
        _ => &[],
    };
    flags.iter().filter_map(in_flag).collect()
}

/// The builders take no variable in these flags.
fn in_flag(flag: &Flag<'_>) -> Option<Base> {
    let value = flag.value.as_ref()?;
    let pattern = match &*flag.name.value {
        "from" => r#"^["']?([^"'$]+)["']?$"#,
        "mount" => r#"(?i)(?:^|,)["']?from=["']?([^"',$]+)"#,
        _ => return None,
    };
    let name = Regex::new(pattern).ok()?.captures(&value.value)?.get(1)?;
    let around = [&value.value[..name.start()], &value.value[name.end()..]].map(String::from);
    Some(Base {
        name: name.as_str().into(),
        is_in_from: false,
        is_also_stage: false,
        place: value.span.clone(),
        around,
    })
}

fn expand(word: &str, arguments: &Arguments) -> String {
    // Compose's rules are those of a Dockerfile, except for the forms that edit a value, such as `${NAME%.*}`.
    let word = Regex::new(r"\$\{\w+[#%/][^}]*\}").map_or(word.into(), |edited| edited.replace_all(word, "*"));
    interpolation::expand(&word, &|name| arguments.get(name).cloned()).unwrap_or("*".into())
}

/// `changes` must be in the order in which `bases` found them.
pub fn with_names(text: &str, changes: &[(Base, String)]) -> String {
    // The parser counts from after a byte order mark.
    let mut text = text.strip_prefix('\u{feff}').unwrap_or(text).to_string();
    for (Base { place, around: [before, after], .. }, name) in changes.iter().rev() {
        text.replace_range(place.clone(), &format!("{before}{name}{after}"));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_image_is_found_and_no_stage() {
        let given = Arguments::from([("GIVEN".into(), "given".into())]);
        for (text, expected) in [
            ("FROM a", "FROM <a>"),
            (
                "\u{feff}from --platform=$BUILDPLATFORM a:1 as b\r\nFROM B",
                "from --platform=$BUILDPLATFORM <a:1> as b\r\nFROM B",
            ),
            ("FROM a AS a\nFROM a\nFROM scratch", "FROM <a> AS a\nFROM a\nFROM scratch"),
            ("FROM \\\n  \"a\"", "FROM \\\n  <a>"),
            ("ARG A=a B=\"${A}:1\"\nFROM $B", "ARG A=a B=\"${A}:1\"\nFROM <a:1>"),
            ("ARG GIVEN=a\nFROM ${GIVEN}:${TAG:-1}", "ARG GIVEN=a\nFROM <given:1>"),
            ("FROM a$GIVEN", "FROM <a>"),
            ("ARG V=1.2\nFROM a-$TARGETARCH:${V%.*}", "ARG V=1.2\nFROM <a-*:*>"),
            (
                "FROM scratch\nCOPY --from=a x y\nCOPY --from=0 x y\nCOPY --from=b x y\nFROM scratch AS b",
                "FROM scratch\nCOPY --from=<a> x y\nCOPY --from=0 x y\nCOPY --from=b x y\nFROM scratch AS b",
            ),
            (
                "FROM scratch\nRUN --mount=type=cache,target=/c --mount=type=bind,from=a,target=/a echo from=b",
                "FROM scratch\nRUN --mount=type=cache,target=/c --mount=type=bind,from=<a>,target=/a echo from=b",
            ),
            ("FROM scratch\nCOPY <<E /f\nFROM a\nE\n# FROM a", "FROM scratch\nCOPY <<E /f\nFROM a\nE\n# FROM a"),
        ] {
            let marked = |base: Base| {
                let name = format!("<{}>", base.name);
                (base, name)
            };
            let changes: Vec<(Base, String)> = bases(text, &given).unwrap().into_iter().map(marked).collect();
            assert_eq!(with_names(text, &changes), expected);
        }
    }

    #[test]
    fn a_trigger_names_images_and_the_stages_of_the_build_that_runs_it() {
        for (text, trigger, expected) in [
            ("FROM a\nONBUILD COPY --from=b x y\nCOPY --from=c x y", "ENV A=1", "b"),
            ("FROM a", "RUN --mount=from=b,target=/b true", "b"),
            ("FROM a AS b\nFROM c", "COPY --from=b x y", ""),
            ("FROM a", "COPY --from=0 x y", ""),
        ] {
            assert_eq!(in_triggers(text, &[trigger.into()]).join(" "), expected, "{text}");
        }
    }
}
