//! Reads the event that an agent sends on stdin.
//!
//! Agents load each other's settings files, and so call each other's hooks. One reader therefore accepts every agent's
//! field names. It is an error if an event may be a shell command and cannot be read.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::common::model::report::{Context, Failure, Result};

const MAX_BYTES: u64 = 16 << 20;
/// The event of a file tool may be larger, because it holds the file's text.
const MAX_WRITE_BYTES: u64 = 256 << 20;
const MAX_DISCARDED_BYTES: u64 = 1 << 30;
const READING: &str = "read the hook's event from stdin";

const BEFORE_TOOL: [&str; 3] = ["PreToolUse", "preToolUse", "BeforeTool"];
const START: [&str; 3] = ["SessionStart", "sessionStart", "SubagentStart"];
const SHELL_TOOLS: [&str; 7] = ["Bash", "Monitor", "PowerShell", "Shell", "run_shell_command", "bash", "powershell"];
const FILE_TOOLS: &str =
    "Write Edit MultiEdit NotebookEdit Delete write_file replace create edit str_replace_editor apply_patch";
/// The arguments in which a file tool gets its file, and those in which it gets a patch.
const PATH_ARGUMENTS: [&str; 3] = ["file_path", "notebook_path", "path"];
const PATCH_ARGUMENTS: [&str; 3] = ["command", "input", "patch"];
const PATCH_HEADERS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];
/// The arguments that give a working directory to Gemini's and Cursor's shell tools.
const DIRECTORY_ARGUMENTS: [&str; 2] = ["dir_path", "working_directory"];

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// The agent is about to run a command. `directories` are those that the event names, outermost first, and each may
    /// be relative to the one before.
    Command {
        command: String,
        directories: Vec<PathBuf>,
    },
    /// A file tool is about to write or delete files. `directories` are as for a command.
    Write {
        paths: Vec<String>,
        directories: Vec<PathBuf>,
    },
    /// A session or a sub-agent starts. `fields` is the whole event.
    Start {
        fields: Value,
        directories: Vec<PathBuf>,
    },
    Other,
}

pub fn read(mut input: impl Read) -> Result<Event> {
    let mut bytes = Vec::new();
    input.by_ref().take(MAX_WRITE_BYTES).read_to_end(&mut bytes).context(READING)?;
    // Read the rest of the event, because an agent whose write fails may think that the hook crashed, and run the
    // command.
    let _ = io::copy(&mut input.take(MAX_DISCARDED_BYTES), &mut io::sink());
    let event = parse(&bytes);
    if bytes.len() as u64 > MAX_BYTES && !matches!(event, Ok(Event::Write { .. })) {
        return Err(unreadable("it is larger than the limit of 16 MiB").hint("write it as shorter, separate commands"));
    }
    event
}

fn parse(bytes: &[u8]) -> Result<Event> {
    let event: Value = serde_json::from_slice(bytes).context(READING)?;
    match &event["hook_event_name"] {
        // Copilot's `subagentStart` and `preToolUse` events have no `hook_event_name`.
        Value::Null if event["agentName"].is_string() && event.get("toolName").or(event.get("tool_name")).is_none() => {
            Ok(start(event))
        }
        Value::Null => tool_call(&event),
        Value::String(name) if BEFORE_TOOL.contains(&name.as_str()) => tool_call(&event),
        Value::String(name) if name == "beforeShellExecution" => command(&event, &event),
        Value::String(name) if START.contains(&name.as_str()) => Ok(start(event)),
        Value::String(_) => Ok(Event::Other),
        _ => Err(unreadable("its `hook_event_name` is not text")),
    }
}

fn start(fields: Value) -> Event {
    Event::Start { directories: directories(&fields, &Value::Null), fields }
}

fn tool_call(event: &Value) -> Result<Event> {
    let field = |name: &str, other_spelling: &str| event.get(name).unwrap_or(&event[other_spelling]);
    let tool = field("tool_name", "toolName").as_str().ok_or_else(|| unreadable("it names no tool"))?;
    if FILE_TOOLS.split(' ').any(|name| name == tool) {
        let arguments = field("tool_input", "toolArgs");
        let decoded = arguments.as_str().and_then(|text| serde_json::from_str(text).ok());
        let paths = written_files(decoded.as_ref().unwrap_or(arguments));
        return Ok(Event::Write { paths, directories: directories(event, &Value::Null) });
    }
    if !SHELL_TOOLS.contains(&tool) {
        return Ok(Event::Other);
    }
    match field("tool_input", "toolArgs") {
        Value::String(text) => {
            command(event, &serde_json::from_str(text).context("read the tool's arguments as JSON")?)
        }
        // Without a command, the Monitor tool watches a WebSocket.
        Value::Object(arguments) if tool == "Monitor" && arguments.get("command").is_none_or(Value::is_null) => {
            Ok(Event::Other)
        }
        arguments => command(event, arguments),
    }
}

fn command(event: &Value, arguments: &Value) -> Result<Event> {
    let command =
        arguments["command"].as_str().ok_or_else(|| unreadable("its `command` is missing, or is not text"))?;
    Ok(Event::Command { command: command.into(), directories: directories(event, arguments) })
}

fn directories(event: &Value, arguments: &Value) -> Vec<PathBuf> {
    let named = [&event["workspace_roots"][0], &event["cwd"]].into_iter();
    let named = named.chain(DIRECTORY_ARGUMENTS.map(|name| &arguments[name])).filter_map(Value::as_str);
    named.filter(|path| !path.is_empty()).map(PathBuf::from).collect()
}

fn written_files(arguments: &Value) -> Vec<String> {
    // Copilot's `str_replace_editor` also reads files.
    if arguments["command"] == "view" {
        return Vec::new();
    }
    let paths = PATH_ARGUMENTS.iter().filter_map(|name| arguments[name].as_str());
    let patches = PATCH_ARGUMENTS.iter().map(|name| &arguments[name]).chain([arguments]).filter_map(Value::as_str);
    paths.chain(patches.flat_map(patched_files)).map(|path| path.trim().into()).collect()
}

/// The files that a patch for `apply_patch` changes.
pub fn patched_files(patch: &str) -> impl Iterator<Item = &str> {
    patch
        .lines()
        .filter_map(|line| PATCH_HEADERS.iter().find_map(|header| line.trim().strip_prefix(header)))
        .map(str::trim)
}

fn unreadable(why: &str) -> Failure {
    Failure::new(format!("cannot {READING}: {why}"))
}

/// The directory that the command would run in. It starts from the hook's own directory, and enters each named
/// directory that exists.
pub fn working_directory(own: Option<&Path>, directories: &[PathBuf]) -> Option<PathBuf> {
    directories.iter().fold(own.map(PathBuf::from), |current, next| {
        current.as_deref().unwrap_or(Path::new("")).join(next).canonicalize().ok().or(current)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(event: &Value) -> Result<Event> {
        read(event.to_string().as_bytes())
    }

    #[test]
    fn every_spelling_gives_the_command_and_its_directories() {
        let input = json!({ "command": "ls" });
        let call = |event: &str, tool: &str, input: &Value| json!({ "hook_event_name": event, "cwd": "/a", "tool_name": tool, "tool_input": input });
        let cursor = |cwd: &str| json!({ "hook_event_name": "beforeShellExecution", "command": "ls", "cwd": cwd, "workspace_roots": ["/r", "/s"] });
        for (event, directories) in [
            (call("PreToolUse", "Bash", &input), &["/a"][..]),
            (call("PreToolUse", "Bash", &input.to_string().into()), &["/a"]),
            (call("PreToolUse", "Monitor", &input), &["/a"]),
            (call("PreToolUse", "PowerShell", &input), &["/a"]),
            (call("preToolUse", "Shell", &json!({ "command": "ls", "working_directory": "/b" })), &["/a", "/b"]),
            (call("BeforeTool", "run_shell_command", &json!({ "command": "ls", "dir_path": "b" })), &["/a", "b"]),
            (cursor("/a"), &["/r", "/a"]),
            (cursor(""), &["/r"]),
            (json!({ "cwd": "/a", "toolName": "bash", "toolArgs": input }), &["/a"]),
            (json!({ "cwd": "/a", "toolName": "bash", "toolArgs": input.to_string() }), &["/a"]),
            (json!({ "tool_name": "Bash", "tool_input": input }), &[]),
        ] {
            let directories = directories.iter().map(PathBuf::from).collect();
            assert_eq!(parse(&event).unwrap(), Event::Command { command: "ls".into(), directories }, "{event}");
        }
    }

    #[test]
    fn every_file_tool_gives_its_files() {
        let patch = "*** Begin Patch\r\n*** Add File: a\r\n+*** Add File: text\r\n *** Update File: b c \r\n\
                     *** Move to: d\r\n*** Delete File: e\r\n*** End Patch";
        for (tool, input, expected) in [
            ("Write", json!({ "file_path": "a", "content": patch.repeat(MAX_BYTES as usize / 100) }), "a"),
            ("NotebookEdit", json!({ "notebook_path": "a" }), "a"),
            ("create", json!({ "path": "a" }).to_string().into(), "a"),
            ("Edit", json!({ "command": "view", "path": "a" }), ""),
            ("Edit", patch.into(), "a,b c,d,e"),
            ("apply_patch", json!({ "command": patch }), "a,b c,d,e"),
        ] {
            let Ok(Event::Write { paths, .. }) = parse(&json!({ "tool_name": tool, "tool_input": input })) else {
                panic!("{tool} is not read as a file tool")
            };
            assert_eq!(paths.join(","), expected, "{tool}");
        }
    }

    #[test]
    fn what_runs_no_command_is_left_alone() {
        for event in [
            json!({ "hook_event_name": "PreToolUse", "tool_name": "Monitor", "tool_input": { "ws": { "url": "ws://a" } } }),
            json!({ "hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_input": { "command": "docker rm a" } }),
            json!({ "hook_event_name": "afterShellExecution", "command": "docker rm a" }),
            json!({ "toolName": "view", "toolArgs": "not JSON" }),
        ] {
            assert_eq!(parse(&event).unwrap(), Event::Other, "{event}");
        }
    }

    #[test]
    fn an_event_of_the_wrong_shape_is_an_error() {
        for (event, cause) in [
            (json!([]), "names no tool"),
            (json!({ "hook_event_name": "PreToolUse", "tool_input": { "command": "ls" } }), "names no tool"),
            (json!({ "hook_event_name": 1 }), "`hook_event_name`"),
            (json!({ "hook_event_name": "beforeShellExecution" }), "`command`"),
            (json!({ "tool_name": "Bash", "tool_input": { "command": ["ls"] } }), "`command`"),
            (json!({ "tool_name": "Monitor", "tool_input": { "command": 1 } }), "`command`"),
            (json!({ "toolName": "bash", "toolArgs": "{\"command\": " }), "arguments as JSON"),
        ] {
            assert!(parse(&event).unwrap_err().message.contains(cause), "{event}");
        }
    }

    #[test]
    fn an_event_that_is_too_large_is_read_to_its_end_and_refused() {
        let mut input = io::repeat(b' ').take(2 * MAX_BYTES);
        assert!(read(&mut input).unwrap_err().message.contains("16 MiB"));
        assert_eq!(input.limit(), 0);
    }
}
