//! Decides which workspace a command means. The current directory decides, unless the command names another place.

mod clues;
mod moving;
#[cfg(test)]
mod tests;
mod tools;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use self::clues::{Clues, Mention};
pub use self::moving::{NO_DIRECTORY, Starts};
pub use self::tools::PACKAGE_COMMANDS;
use self::tools::{Role, TOOLS};
use crate::common::model::invocation::Invocation;
use crate::common::model::path::without_dots;
use crate::common::model::report::{Failure, command_line};

/// What `choose` may ask about the machine. It asks only about a place that the command names.
pub trait Machine {
    /// The path without symlinks, if it exists.
    fn real(&self, path: &Path) -> Option<PathBuf>;
    fn is_directory(&self, path: &Path) -> bool;
    /// The directory of the workspace around a real path.
    fn workspace(&self, path: &Path) -> Option<PathBuf>;
    /// The top of the checkout around a real path.
    fn checkout(&self, path: &Path) -> Option<PathBuf>;
    /// Whether the paths are in two checkouts of one repository.
    fn are_siblings(&self, one: &Path, other: &Path) -> bool;
    /// For a compose command, the project's directory and then its files, unless compose finds them by itself.
    fn compose_paths(&self, call: &Invocation) -> Vec<PathBuf>;
    /// Whether the line, typed in that directory of that workspace, runs one of the host's own scripts.
    fn is_host_program(&self, argv: &[OsString], directory: &Path, workspace: &Path) -> bool;
    /// Whether a workspace other than this one has that name under `.localhost`.
    fn is_name_of_other(&self, name: &str, workspace: &Path) -> bool;
}

pub struct Question<'a> {
    pub call: &'a Invocation,
    /// The workspace in which the command was given.
    pub workspace: Option<&'a Path>,
    pub asker: Asker,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    Shim,
    /// `dual run`, whose program may itself be a script, and which needs a container wherever the command works.
    Run,
    /// A container, whose process may have left the workspace's directory.
    Container,
    /// `dual host`, under which only compose is led to another workspace.
    Host,
}

#[derive(Debug, Clone, Default)]
pub struct Choice {
    /// `None` if the command means the workspace in which it was given.
    pub elsewhere: Option<Elsewhere>,
    pub exception: Option<Exception>,
}

#[derive(Debug, Clone)]
pub struct Elsewhere {
    /// The command is decided as if it were typed here. This may be in no workspace.
    pub directory: PathBuf,
    pub reason: String,
    /// The command was given in another workspace, and not outside any.
    pub is_from_workspace: bool,
    pub starts: Starts,
}

#[derive(Debug, Clone)]
pub enum Exception {
    /// The script is the host's own, such as a coding agent or its hook.
    HostProgram,
    /// The line has another workspace's `NAME.localhost`, which only the host's router can lead there.
    OtherName(String),
    /// Either of two checkouts could be meant, so the command must not run.
    Ambiguous(Failure),
}

impl Choice {
    /// Fails if the command must not run anywhere.
    pub fn check(&self) -> Result<(), Failure> {
        match &self.exception {
            Some(Exception::Ambiguous(failure)) => Err(failure.clone()),
            _ => Ok(()),
        }
    }

    /// Why something other than the current directory decides.
    pub fn reason(&self) -> Option<String> {
        match &self.exception {
            Some(Exception::OtherName(name)) => Some(format!("{name}.localhost is another workspace's")),
            Some(Exception::HostProgram) => Some("its script is outside the project".into()),
            Some(Exception::Ambiguous(failure)) => Some(failure.message.clone()),
            None => Some(self.elsewhere.as_ref()?.reason.clone()),
        }
    }
}

pub fn choose(question: &Question<'_>, machine: &dyn Machine) -> Choice {
    let Some(here) = question.call.directory.as_deref() else { return Choice::default() };
    let mut clues = Clues::of(question.call);
    let (argv, program) = (&question.call.argv, &question.call.argv[0]);
    if question.asker == Asker::Run && program != question.call.name() && clues.last(&[Role::Script]).is_none() {
        clues.mentions.push(Mention::operand(Role::Script, argv, 0));
    }
    // A tool fails by itself on a directory that is not there.
    let entered =
        if clues.directory.as_os_str().is_empty() { None } else { machine.real(&here.join(&clues.directory)) };
    let base = entered.as_deref().unwrap_or(here);
    Search { question, machine, clues: &clues, here, base }.choose()
}

/// The arguments as they would be typed in the place that they name, if they name one.
pub fn without_places(name: &OsStr, arguments: &[OsString]) -> Option<Vec<OsString>> {
    let argv = [&[name.into()], arguments].concat();
    let rest = Clues::of_tool(&argv, &|_| None).without_places(&argv);
    (rest.len() < argv.len()).then(|| rest[1..].into())
}

/// The tool's flags that take a value, with spaces between them.
pub fn valued_flags(name: &str) -> String {
    let tools = TOOLS.iter().filter(|tool| tool.names.split(' ').any(|known| known == name));
    let lists = tools.flat_map(|tool| tool.flags.iter().map(|(flags, _)| *flags).chain([tool.values]));
    lists.collect::<Vec<&str>>().join(" ").replace(['[', ']'], "")
}

struct Search<'a> {
    question: &'a Question<'a>,
    machine: &'a dyn Machine,
    clues: &'a Clues,
    here: &'a Path,
    /// The directory that the line's other paths are relative to.
    base: &'a Path,
}

/// A place that the command names, and that is not of the workspace in which it was given.
struct Named<'a> {
    directory: PathBuf,
    workspace: Option<PathBuf>,
    reason: String,
    mention: Option<&'a Mention>,
}

impl<'a> Search<'a> {
    fn choose(&self) -> Choice {
        let Question { call, workspace: given, asker } = *self.question;
        let named = match self.by_compose() {
            // The container's docker calls the host, where this choice is made again.
            Some(_) if asker == Asker::Run && given.is_some() => None,
            Some(named) => named,
            None if asker == Asker::Host => return Choice::default(),
            None => self.by_flags(),
        };
        let mut named = named.or_else(|| self.by_callers_directory());
        let script = self.clues.last(&[Role::Script]).and_then(|mention| Some((mention, self.real_script(mention)?)));
        let workspace = named.as_ref().map_or(given, |named| named.workspace.as_deref());
        let from = named.as_ref().map_or(self.base, |named| &named.directory);

        let ambiguity =
            script.as_ref().and_then(|(mention, real)| self.siblings_script(mention, real, from, workspace));
        if let Some(failure) = ambiguity.or_else(|| self.inherited_project(named.as_ref()?)) {
            return Choice { elsewhere: None, exception: Some(Exception::Ambiguous(failure)) };
        }
        let mut exception = None;
        if let Some(workspace) = workspace {
            let is_own_script = script.as_ref().is_some_and(|(_, real)| real.starts_with(workspace));
            let line = || self.clues.without_places(&call.argv);
            if asker == Asker::Shim && !is_own_script && self.machine.is_host_program(&line(), self.base, workspace) {
                exception = Some(Exception::HostProgram);
            } else {
                let mut names = clues::localhost_names(call.arguments());
                exception = names.find(|name| self.machine.is_name_of_other(name, workspace)).map(Exception::OtherName);
            }
        } else if let Some((mention, real)) = &script {
            named = self.by_script(mention, real, from).or(named);
        }
        let elsewhere = named.filter(|named| named.workspace.as_deref() != given).map(|named| Elsewhere {
            starts: self.starts(&named, script),
            directory: named.directory,
            reason: named.reason,
            is_from_workspace: given.is_some(),
        });
        Choice { elsewhere, exception }
    }

    /// `None` unless this is compose with files that were named. A file that is in no workspace, such as one that a
    /// script has generated, leaves the command where it was given.
    fn by_compose(&self) -> Option<Option<Named<'a>>> {
        let paths = self.machine.compose_paths(self.question.call);
        let in_workspace = |path: &PathBuf| {
            let directory = self.nearest_directory(path)?;
            let workspace = Some(self.machine.workspace(&directory)?);
            let reason = format!("its compose project is at {}", path.display());
            Some(Named { directory, workspace, reason, mention: None })
        };
        (!paths.is_empty()).then(|| paths.iter().find_map(in_workspace))
    }

    fn by_flags(&self) -> Option<Named<'a>> {
        let project = self.clues.last(&[Role::Prefix, Role::Project]).and_then(|mention| {
            let typed = self.here.join(&self.clues.directory).join(&mention.path);
            let named = self.named(mention, &typed, self.nearest_directory(&self.base.join(&mention.path))?)?;
            // A project outside any workspace only lends its tools to the directory in which the command works.
            (named.workspace.is_some() || mention.role == Role::Prefix).then_some(named)
        });
        let is_entered = self.base != self.here;
        project.or_else(|| {
            let typed = self.here.join(&self.clues.directory);
            if is_entered { self.named(self.clues.last(&[Role::Directory])?, &typed, self.base.into()) } else { None }
        })
    }

    /// `typed` is the path as the line has it, and `directory` is where that leads.
    fn named(&self, mention: &'a Mention, typed: &Path, directory: PathBuf) -> Option<Named<'a>> {
        let workspace = self.machine.workspace(&directory);
        // A workspace's container also has the rest of its checkout, and a directory that a symlink in it leads to.
        let stays = |given: &Path| {
            self.question.asker == Asker::Run
                || directory.starts_with(self.here) && !self.here.starts_with(given)
                || !self.machine.are_siblings(given, &directory)
                    && (without_dots(typed).starts_with(given)
                        || self.machine.checkout(given).is_some_and(|top| directory.starts_with(top)))
        };
        if workspace.is_none() && self.question.workspace.is_some_and(stays) {
            return None;
        }
        let by = if mention.name.is_empty() { "its first argument".into() } else { format!("`{}`", mention.name) };
        Some(Named {
            reason: format!("{by} names {}", directory.display()),
            directory,
            workspace,
            mention: Some(mention),
        })
    }

    fn by_callers_directory(&self) -> Option<Named<'a>> {
        let given = self.question.workspace.filter(|given| *given != self.here)?;
        if self.question.asker != Asker::Container || !self.machine.are_siblings(given, self.here) {
            return None;
        }
        let workspace = self.machine.workspace(self.here);
        let reason = format!("its caller has moved to {}", self.here.display());
        Some(Named { directory: self.here.into(), workspace, reason, mention: None })
    }

    /// For a command that works in `from`, which is in no workspace.
    fn by_script(&self, mention: &'a Mention, script: &Path, from: &Path) -> Option<Named<'a>> {
        if from.starts_with(script) || script.parent() == Some(from) && !self.machine.is_directory(script) {
            return None;
        }
        let workspace = self.machine.workspace(script)?;
        let reason = format!("its script is {}", script.display());
        Some(Named { directory: workspace.clone(), workspace: Some(workspace), reason, mention: Some(mention) })
    }

    /// node also runs a file that is named without its extension.
    fn real_script(&self, mention: &Mention) -> Option<PathBuf> {
        let path = self.base.join(&mention.path);
        self.machine.real(&path).or_else(|| self.machine.real(&path.with_added_extension("js")))
    }

    /// The real directory at or above a path, which need not exist yet. A compose file that is a symlink counts where
    /// it leads.
    fn nearest_directory(&self, path: &Path) -> Option<PathBuf> {
        let real = path.ancestors().find_map(|path| self.machine.real(path))?;
        if self.machine.is_directory(&real) { Some(real) } else { real.parent().map(Into::into) }
    }

    /// The refusal, if the script is the code of a sibling of the checkout that the command works in.
    fn siblings_script(
        &self,
        mention: &Mention,
        script: &Path,
        from: &Path,
        workspace: Option<&Path>,
    ) -> Option<Failure> {
        // Packages are the same in every checkout, and all worktrees share the hooks in the main checkout's `.git`.
        let is_shared = |path: &Path| path.iter().any(|part| part == "node_modules" || part == ".git");
        let is_beside = script.parent() == Some(from) && !self.machine.is_directory(script);
        if is_beside || is_shared(script) || is_shared(&mention.path) {
            return None;
        }
        // The script may be in a submodule, whose repository is another.
        let theirs = std::iter::successors(self.machine.checkout(script), |top| self.machine.checkout(top.parent()?))
            .take_while(|top| !from.starts_with(top) || self.machine.checkout(from).as_ref() != Some(top))
            .find(|top| self.machine.are_siblings(from, top))?;
        if workspace.is_none() && self.machine.workspace(script).is_none() {
            return None;
        }
        let ours = self.machine.checkout(from)?;
        let within = script.strip_prefix(&theirs).ok()?;
        let typed_in = |top: &Path| {
            let mut call = self.question.call.clone();
            mention.replace(&mut call, &Path::new(".").join(within));
            let line = command_line(&self.clues.without_places(&call.argv));
            let prefix = if self.question.asker == Asker::Run { "dual run " } else { "" };
            format!("`cd {} && {prefix}{line}`", command_line(&[top]))
        };
        let copy = if self.machine.real(&ours.join(within)).is_some() { "" } else { "copy the script into it and " };
        let message = format!(
            "{} is in another checkout than {}, so either one's database could be meant",
            script.display(),
            ours.display()
        );
        Some(Failure::new(message).hint(format!(
            "for that checkout's data, run {}; for this one's, {copy}run {}",
            typed_in(&theirs),
            typed_in(&ours)
        )))
    }

    /// The refusal, if a variable leads to a sibling although it may only be left over from working there. Tools export
    /// such a variable with an absolute path.
    fn inherited_project(&self, named: &Named<'_>) -> Option<Failure> {
        let mention = named.mention.filter(|mention| mention.is_variable() && mention.path.is_absolute())?;
        if !self.machine.are_siblings(self.here, &named.directory) {
            return None;
        }
        let (name, there) = (&mention.name, &named.directory);
        let message =
            format!("{name} names {}, in another checkout, so either one's database could be meant", there.display());
        Some(Failure::new(message).hint(format!(
            "for that checkout's data, first run `cd {}`; for this one's, first run `unset {name}`",
            command_line(&[there])
        )))
    }
}
