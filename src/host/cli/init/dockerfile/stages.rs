//! Turns a parsed Dockerfile into stages, each with the instructions that it inherits.

use std::collections::BTreeMap;

use parse_dockerfile::{Command, Flag, Instruction, Source};

use crate::host::cli::init::tree::regex;

/// Each stage copies its base's instructions, so their number is limited.
const MAX_STAGES: usize = 64;

/// A build stage, together with all that it inherits from the stage that it is built on.
#[derive(Debug, Clone, Default)]
pub struct Stage {
    pub name: String,
    pub image: String,
    pub platform: Option<String>,
    /// A build argument that has no default, and without which `image` is not an image's name.
    pub missing_argument: Option<String>,
    /// The text of each `ARG`, `ENV` and `RUN`.
    pub args: Vec<String>,
    pub envs: Vec<String>,
    pub runs: Vec<String>,
    /// Each `COPY` and `ADD`.
    pub copies: Vec<FileCopy>,
    /// It has an instruction that docker's older builder refuses.
    pub needs_buildkit: bool,
    entrypoint: String,
    cmd: String,
}

#[derive(Debug, Clone)]
pub struct FileCopy {
    /// The stage or image that `--from` names.
    pub from: Option<String>,
    pub sources: Vec<String>,
    pub destination: String,
}

pub fn parse(text: &str) -> Result<Vec<Stage>, parse_dockerfile::Error> {
    let file = parse_dockerfile::parse(text)?;
    let assignments = file.global_args().flat_map(|arg| shlex::split(&arg.arguments.value).unwrap_or_default());
    let defaults: BTreeMap<String, String> =
        assignments.filter_map(|word| word.split_once('=').map(|(name, value)| (name.into(), value.into()))).collect();

    let mut stages: Vec<Stage> = Vec::new();
    for written in file.stages().take(MAX_STAGES) {
        let (image, missing_argument) = expand(&written.from.image.value, &defaults);
        let mut stage = match stages.iter().find(|stage| !image.is_empty() && stage.name == image) {
            Some(base) => base.clone(),
            None => Stage { image, missing_argument, ..Stage::default() },
        };
        stage.name = written.from.as_.as_ref().map(|(_, name)| name.value.to_lowercase()).unwrap_or_default();
        if let Some(platform) = option(&written.from.options, "platform") {
            stage.platform = Some(expand(&platform, &defaults).0);
        }
        written.instructions.iter().for_each(|instruction| stage.add(instruction));
        stages.push(stage);
    }
    Ok(stages)
}

/// Fills in the build arguments in a word of `FROM`. Also returns the argument whose absence leaves the word incomplete.
fn expand(word: &str, defaults: &BTreeMap<String, String>) -> (String, Option<String>) {
    let set_by_builder = regex("^(BUILD|TARGET)(PLATFORM|OS|ARCH|VARIANT)$");
    let mut unset = None;
    let expanded = regex(r"\$\{(\w+)(?::-([^}]*))?\}|\$(\w+)").replace_all(word, |found: &regex_lite::Captures<'_>| {
        let name = found.get(1).or(found.get(3)).map_or("", |name| name.as_str());
        let fallback = found.get(2).map_or("", |fallback| fallback.as_str());
        let value = defaults.get(name).filter(|value| !value.is_empty()).map_or(fallback, String::as_str);
        if value.is_empty() && !set_by_builder.is_match(name) {
            unset = Some(name.to_string());
        }
        value.to_string()
    });
    let is_incomplete = regex(r"^(/|$)|[:@](-|$)").is_match(&expanded);
    (expanded.to_lowercase(), if is_incomplete { unset } else { None })
}

fn option(options: &[Flag<'_>], name: &str) -> Option<String> {
    Some(options.iter().find(|flag| flag.name.value == name)?.value.as_ref()?.value.to_string())
}

/// A command of either form on one line, without its quotes and comments.
fn text_of(command: &Command<'_>) -> String {
    let words: Vec<&str> = match command {
        Command::Exec(words) => words.value.iter().map(|word| &*word.value).collect(),
        Command::Shell(script) => {
            let lines = script.value.lines().filter(|line| !line.trim_start().starts_with('#'));
            lines.flat_map(|line| line.trim_end().trim_end_matches(['\\', '`']).split_whitespace()).collect()
        }
        _ => Vec::new(),
    };
    words.join(" ").replace(['"', '\''], "")
}

impl Stage {
    fn add(&mut self, instruction: &Instruction<'_>) {
        let copy = |options: &[Flag<'_>], sources: &[Source<'_>], destination: &str| {
            let path = |source: &Source<'_>| match source {
                Source::Path(path) => Some(path.value.to_string()),
                _ => None,
            };
            let sources = sources.iter().filter_map(path).collect();
            FileCopy { from: option(options, "from"), sources, destination: destination.into() }
        };
        let is_new = |flag: &Flag<'_>| !["from", "chown"].contains(&&*flag.name.value);
        self.needs_buildkit |= match instruction {
            Instruction::Run(run) => !run.options.is_empty() || !run.here_docs.is_empty(),
            Instruction::Copy(step) => step.options.iter().any(is_new),
            Instruction::Add(step) => step.options.iter().any(is_new),
            _ => false,
        };
        match instruction {
            Instruction::Arg(arg) => self.args.push(arg.arguments.value.to_string()),
            Instruction::Env(env) => self.envs.push(env.arguments.value.to_string()),
            Instruction::Run(run) => {
                self.runs.push(text_of(&run.arguments));
                let lines = run.here_docs.iter().flat_map(|document| document.value.lines());
                self.runs.extend(lines.filter(|line| !line.trim_start().starts_with('#')).map(String::from));
            }
            Instruction::Copy(step) => self.copies.push(copy(&step.options, &step.src, &step.dest.value)),
            Instruction::Add(step) => self.copies.push(copy(&step.options, &step.src, &step.dest.value)),
            Instruction::Entrypoint(entrypoint) => self.entrypoint = text_of(&entrypoint.arguments),
            Instruction::Cmd(cmd) => self.cmd = text_of(&cmd.arguments),
            _ => {}
        }
    }

    /// The command that a container of this stage starts.
    pub fn command(&self) -> String {
        format!("{} {}", self.entrypoint, self.cmd).trim().into()
    }
}
