//! `buildx bake`. dual asks `bake --print` what the files mean, and changes the targets with `--set`.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::Value;

use super::output::Output;
use super::{Build, Export};
use crate::common::model::report::Failure;
use crate::host::compose::strings;
use crate::host::docker::images::bases::{self, Bases};
use crate::host::docker::images::context::save_stdin;
use crate::host::docker::images::remote;
use crate::host::docker::{DockerError, Result, steps};
use crate::host::engine::with_tag;

/// The keys of `--set` that add to a list. What was printed has the line's own values for them already.
const OF_EXPORT: [&str; 4] = ["tags", "output", "push", "load"];

pub async fn isolate(build: &mut Build<'_>) -> Result<()> {
    let only_lists = ["--print", "--list-targets", "--list-variables"].iter().any(|flag| build.words.is_on(flag));
    if only_lists || build.words.last("--list").is_some() || build.only_asks() {
        return Ok(());
    }
    let printed = print(build)?;
    let targets: Vec<(&String, &Value)> = printed["target"].as_object().into_iter().flatten().collect();
    let (mut settings, mut exports, mut has_changed) = (build.words.all("--set"), Vec::new(), false);
    let tags_of = |target: &Value| export(target).names().map(|name| with_tag(&name)).collect::<Vec<String>>();
    for (key, target) in &targets {
        let typed = export(target);
        let own = build.own_export(&typed).await?;
        has_changed |= own != typed;
        exports.extend(own.tags.iter().map(|tag| format!("{key}.tags={tag}")));
        exports.extend(own.outputs.iter().map(|output| format!("{key}.output={output}")));
    }
    if has_changed {
        settings.retain(|setting| !sets_export(setting));
        settings.extend(exports);
        build.words.set::<&str>("--push --load", []);
    }
    let is_renamed = !build.owner.renamed_images()?.is_empty();
    let sees_engines_images = !is_renamed || build.uses_engines_builder()?;
    for (key, target) in targets.iter().filter(|(_, target)| sees_engines_images && target["pull"] != true) {
        let others = targets.iter().filter(|(other, _)| other != key);
        let mut bases = Bases::new(build.owner, bases::pairs(&target["args"]), tags_of(target));
        bases.contexts = bases::pairs(&target["contexts"]);
        bases.upcoming = others.flat_map(|(_, other)| tags_of(other)).collect();
        let mut contexts = bases.changed_contexts().await?;
        if let Some(inline) = target["dockerfile-inline"].as_str() {
            // `--set` cannot replace this.
            contexts.extend(bases.as_contexts(&inline.replace("$${", "${")).await?);
        } else if is_renamed && let Some(url) = target["context"].as_str().filter(|context| remote::is_url(context)) {
            let text = remote::dockerfile(build.call, url, remote_flags(target))?;
            contexts.extend(bases.as_contexts(&text).await?);
        } else if let Some((path, text)) = dockerfile(target)
            && let Some(text) = bases.rewrite(&text).await?
        {
            let copy = bases.save(&text, Some(&path))?;
            settings.push(format!("{key}.dockerfile={}", copy.display()));
            allow_reading(build, &copy)?;
        }
        settings.extend(contexts.iter().map(|(name, value)| format!("{key}.contexts.{name}={value}")));
        build.held.extend(bases.unchanged);
    }
    if settings != build.words.all("--set") {
        build.words.set("--set", settings);
    }
    Ok(())
}

fn export(target: &Value) -> Export {
    let outputs = target["output"].as_array().into_iter().flatten().map(Output::from_json).collect();
    Export { tags: strings(&target["tags"]).map(String::from).collect(), outputs }
}

fn sets_export(setting: &str) -> bool {
    let key = setting.split('=').next().and_then(|path| path.split('.').nth(1));
    key.is_some_and(|key| OF_EXPORT.contains(&key.trim_end_matches('+')))
}

fn dockerfile(target: &Value) -> Option<(PathBuf, String)> {
    let path = |key: &str, default| Path::new(target[key].as_str().unwrap_or(default).trim_start_matches("cwd://"));
    bases::read(&path("context", ".").join(path("dockerfile", "Dockerfile")))
}

/// The flags with which `docker build` finds the Dockerfile of a target whose context is at a URL.
fn remote_flags(target: &Value) -> Vec<String> {
    let name = target["dockerfile"].as_str().unwrap_or("Dockerfile");
    let local = name.strip_prefix("cwd://").and_then(|path| std::path::absolute(path).ok());
    let secrets = target["secret"].as_array().into_iter().flatten();
    let mut flags: Vec<String> = secrets.map(|secret| format!("--secret={}", Output::from_json(secret))).collect();
    flags.push(format!("--file={}", local.unwrap_or(name.into()).display()));
    flags
}

/// bake asks before it reads a file outside the current directory. Its older releases do not, and lack the flag.
fn allow_reading(build: &mut Build<'_>, file: &Path) -> Result<()> {
    if build.has_option("--allow")? {
        let allowed = build.words.all("--allow").into_iter().chain([format!("fs.read={}", file.display())]);
        build.words.set("--allow", allowed);
    }
    Ok(())
}

fn print(build: &Build<'_>) -> Result<Value> {
    let mut words = build.words.clone();
    words.set("--print", ["true"]);
    let mut command = steps::command(&build.with_words(&words))?;
    let mut run = || {
        if !words.all("-f --file").contains(&"-".into()) {
            return command.stdin(Stdio::null()).output();
        }
        // bake runs twice, and a pipe can be read only once.
        let mut saved = save_stdin()?;
        let printed = command.stdin(saved.try_clone()?).output()?;
        saved.rewind()?;
        rustix::stdio::dup2_stdin(saved)?;
        Ok(printed)
    };
    let printed = run().map_err(DockerError::io("run bake"))?;
    serde_json::from_slice(&printed.stdout).ok().filter(|_| printed.status.success()).ok_or_else(|| {
        let _ = std::io::stderr().write_all(&printed.stderr);
        let failure = Failure::new("bake cannot say what it would build, so nothing was built")
            .hint("fix what it names above; `docker buildx bake --print` checks the files");
        DockerError::Refused(failure.code(printed.status.code().unwrap_or(1).max(1)))
    })
}
