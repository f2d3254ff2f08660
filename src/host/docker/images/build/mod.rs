//! Gives a typed `docker build` or `bake` this workspace's tags and base images. BuildKit gets no socket of dual's, because
//! its names cannot be read there, and because buildx remembers a builder for each address of an engine.

mod bake;
mod output;
mod words;

use std::ffi::OsString;
use std::io::Read;
use std::path::Path;
use std::process::Stdio;

use self::output::Output;
use self::words::Words;
use super::bases::{self, Bases};
use super::context::{Context, save_stdin};
use super::{remote, swap};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::Failure;
use crate::host::docker::owner::Owner;
use crate::host::docker::steps::{self, Access, Steps};
use crate::host::docker::{DockerError, Result};
use crate::host::policy::docker::line::Line;

const TAG: &str = "-t --tag";
const FILE: &str = "-f --file";
const OUTPUT: &str = "-o --output";

pub struct Build<'a> {
    owner: &'a Owner,
    call: &'a Invocation,
    /// How many of the call's words come before the command.
    start: usize,
    /// How many operands make the command, such as `buildx build`.
    command_length: usize,
    words: Words,
    /// The names to push once the build has succeeded.
    pushes: Vec<String>,
    /// The engine's tags that the build uses or sets.
    held: Vec<String>,
}

/// What one image of a build is called, and where it goes.
#[derive(Clone, PartialEq)]
struct Export {
    tags: Vec<String>,
    outputs: Vec<Output>,
}

impl Export {
    fn names(&self) -> impl Iterator<Item = String> {
        self.tags.iter().cloned().chain(self.outputs.iter().flat_map(Output::names))
    }
}

impl<'a> Build<'a> {
    /// `None` if the line is not a build.
    pub fn of(owner: &'a Owner, line: &Line, call: &'a Invocation) -> Option<Self> {
        let words = Words::read(&call.arguments()[line.verb_index..]);
        let operands: Vec<&str> = words.operands.iter().map(|word| word.to_str().unwrap_or_default()).collect();
        let command_length = match operands[..] {
            ["build" | "bake", ..] => 1,
            ["image", "build", ..] | ["buildx" | "builder", "build" | "b" | "bake" | "f", ..] => 2,
            ["buildx" | "builder", "debug" | "dap", "build" | "b", ..] => 3,
            _ => return None,
        };
        Some(Self {
            owner,
            call,
            start: line.verb_index + 1,
            command_length,
            words,
            pushes: Vec::new(),
            held: Vec::new(),
        })
    }

    pub async fn isolate(mut self) -> Result<Steps> {
        let (typed, mut is_direct) = (self.words.clone(), true);
        if ["bake", "f"].iter().any(|verb| self.words.operands[self.command_length - 1] == *verb) {
            bake::isolate(&mut self).await?;
        } else {
            is_direct = !self.needs_socket()?;
            if is_direct {
                self.own_bases().await?;
            }
            self.own_tags().await?;
        }
        if !self.pushes.is_empty() && self.words.last("--metadata-file").is_some() {
            return Err(DockerError::Refused(
                Failure::new(
                    "a worktree's image is pushed after its build, so `--metadata-file` would not describe the push",
                )
                .hint("leave that flag out, or build with a builder from `docker buildx create` and without `--load`"),
            ));
        }
        let first = if self.words == typed { self.call.clone() } else { self.with_words(&self.words) };
        let push = |name: &String| {
            self.call.with_argv([&self.call.argv[..self.start], &["push".into(), name.into()]].concat())
        };
        let access = if is_direct {
            Access::Direct(swap::hold(self.owner, &self.held).await?)
        } else {
            Access::Socket(Vec::new())
        };
        Ok(Steps { first, pushes: self.pushes.iter().map(push).collect(), access })
    }

    /// The classic builder sends the Dockerfile to the engine, so the line's socket can read one that came from a URL.
    /// The socket also knows what that builder's `--pull` would replace.
    fn needs_socket(&self) -> Result<bool> {
        Ok((self.words.is_on("--pull") || self.is_remote())
            && !self.owner.renamed_images()?.is_empty()
            && self.has_option("--force-rm")?)
    }

    /// Whether the Dockerfile may be at a URL.
    fn is_remote(&self) -> bool {
        let places = [self.words.operands.get(self.command_length).map(|context| &**context), self.words.last(FILE)];
        places.into_iter().flatten().any(|place| remote::is_url(&place.to_string_lossy()))
    }

    /// Whether the command's help lists the option.
    fn has_option(&self, option: &str) -> Result<bool> {
        let mut asking = self.words.clone();
        asking.set("--help", ["true"]);
        let help = steps::command(&self.with_words(&asking))?.output().map_err(DockerError::io("run docker"))?;
        Ok(String::from_utf8_lossy(&help.stdout).contains(option))
    }

    fn with_words(&self, words: &Words) -> Invocation {
        self.call.with_argv([&self.call.argv[..self.start], &words.to_arguments(self.command_length)].concat())
    }

    /// Whether the line only asks about the build, and so makes no image.
    fn only_asks(&self) -> bool {
        self.words.is_on("--check") || self.words.last("--call").is_some_and(|call| call != "build")
    }

    async fn own_tags(&mut self) -> Result<()> {
        let mut outputs: Vec<Output> = self.words.all(OUTPUT).iter().map(|text| Output::parse(text)).collect();
        if self.words.is_on("--push") {
            match outputs.iter_mut().find(|output| output.stores(true) && !output.stores(false)) {
                Some(image) => image.set("push", "true"),
                None => outputs.push(Output::parse("type=registry")),
            }
        }
        if self.words.is_on("--load") && !outputs.iter().any(|output| output.stores(false)) {
            outputs.push(Output::parse("type=docker"));
        }
        let typed = Export { tags: self.words.all(TAG), outputs };
        let own = if self.only_asks() { typed.clone() } else { self.own_export(&typed).await? };
        if own.tags != typed.tags {
            self.words.set(TAG, own.tags);
        }
        if own.outputs != typed.outputs {
            self.words.set::<&str>("--push --load", []);
            self.words.set(OUTPUT, own.outputs.iter().map(Output::to_string));
        }
        Ok(())
    }

    /// Tags that go only to a registry or a file stay as they are.
    async fn own_export(&mut self, typed: &Export) -> Result<Export> {
        let stores = |is_engines| typed.outputs.iter().any(|output| output.stores(is_engines));
        if !(typed.outputs.is_empty() || stores(false) || stores(true) && self.uses_engines_builder()?) {
            return Ok(typed.clone());
        }
        let (mut own, owner) = (typed.clone(), self.owner);
        let own_names = async |names: Vec<String>| {
            let mut own = Vec::new();
            for name in names {
                own.push(owner.image_to_make(&name).await?);
            }
            Result::Ok(own)
        };
        own.tags = own_names(own.tags).await?;
        for output in own.outputs.iter_mut().filter(|output| output.stores(true) && !output.names().is_empty()) {
            let names = own_names(output.names()).await?;
            if names != output.names() {
                output.set("name", &names.join(","));
            }
        }
        self.held.extend(own.names());
        if own == *typed {
            return Ok(own);
        }
        for (output, as_typed) in own.outputs.iter_mut().zip(&typed.outputs).filter(|(output, _)| output.pushes()) {
            self.pushes.extend(if typed.tags.is_empty() { as_typed.names() } else { typed.tags.clone() });
            output.load_instead();
        }
        own.outputs.dedup();
        Ok(own)
    }

    /// Only the engine's own builder sees the engine's images, and stores what it pushes.
    fn uses_engines_builder(&self) -> Result<bool> {
        let named = self.words.last("--builder").or(self.call.variable("BUILDX_BUILDER"));
        // `docker build` ignores the builder that `buildx use` has selected.
        if named.is_none() && self.words.operands[0] != "buildx" {
            return Ok(true);
        }
        let words = ["buildx", "inspect"].map(OsString::from).into_iter().chain(named.map(Into::into));
        let call = self.call.with_argv(self.call.argv[..self.start].iter().cloned().chain(words).collect());
        let printed = steps::command(&call)?.stdin(Stdio::null()).output().map_err(DockerError::io("run buildx"))?;
        let printed = String::from_utf8_lossy(&printed.stdout);
        Ok(printed.lines().find_map(|line| line.strip_prefix("Driver:")).is_none_or(|driver| driver.trim() == "docker"))
    }

    async fn own_bases(&mut self) -> Result<()> {
        let (Some(context), false) =
            (self.words.operands.get(self.command_length).cloned(), self.words.is_on("--pull"))
        else {
            return Ok(());
        };
        let is_renamed = !self.owner.renamed_images()?.is_empty();
        if is_renamed && !self.uses_engines_builder()? {
            return Ok(());
        }
        let assignment = |word: String| bases::assignment(&word, self.call);
        let arguments = self.words.all("--build-arg").into_iter().filter_map(assignment).collect();
        let mut bases = Bases::new(self.owner, arguments, self.words.all(TAG));
        bases.contexts = self.words.all("--build-context").into_iter().filter_map(assignment).collect();
        let mut changed = bases.changed_contexts().await?;
        let file = self.words.last(FILE).filter(|file| !file.is_empty()).map(OsString::from);
        let path = file.clone().map_or(Path::new(&context).join("Dockerfile"), Into::into);
        let is_pipe = path == Path::new("-") || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir());
        // A pipe or a URL takes time to read, which is needless while every image has its name as it is written.
        if is_renamed && is_pipe {
            let text = read_pipe(&path).map_err(DockerError::io("read the Dockerfile"))?;
            let text = bases.rewrite(&text).await?.unwrap_or(text);
            self.words.set(FILE, [bases.save(&text, None)?]);
        } else if is_renamed && context == "-" {
            rewrite_stdin(&mut bases, &file.unwrap_or("Dockerfile".into()).to_string_lossy()).await?;
        } else if is_renamed && self.is_remote() {
            let flags = self.words.written("-f --file --secret --ssh");
            let text = remote::dockerfile(self.call, &context.to_string_lossy(), flags)?;
            changed.extend(bases.as_contexts(&text).await?);
        } else if Path::new(&context).is_dir()
            && let Some((path, text)) = bases::read(&path)
            && let Some(text) = bases.rewrite(&text).await?
        {
            self.words.set(FILE, [bases.save(&text, Some(&path))?]);
        }
        if !changed.is_empty() {
            let all = bases.contexts.iter().chain(&changed);
            self.words.set("--build-context", all.map(|(name, value)| format!("{name}={value}")));
        }
        self.held.extend(bases.unchanged);
        Ok(())
    }
}

/// Replaces standard input, which is a context, with a copy whose Dockerfile has the engine's names.
async fn rewrite_stdin(bases: &mut Bases<'_>, dockerfile: &str) -> Result<()> {
    let read = save_stdin().and_then(|file| Context::read(file, dockerfile));
    let context = read.map_err(DockerError::io("read the build's context"))?;
    let text = bases.rewrite(context.dockerfile.as_deref().unwrap_or("FROM scratch")).await?;
    let put = context.with_dockerfile(text.as_deref()).and_then(|file| Ok(rustix::stdio::dup2_stdin(file)?));
    put.map_err(DockerError::io("write the build's context"))
}

fn read_pipe(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    (if path == Path::new("-") { save_stdin() } else { std::fs::File::open(path) })?.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
